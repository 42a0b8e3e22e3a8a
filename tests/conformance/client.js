// One session of the official TypeScript client. Arguments: the URL and the negotiation mode.
import assert from "node:assert/strict";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, mode] = process.argv.slice(2);
const client = new Client({ name: "typescript", version: "1" }, { versionNegotiation: { mode } });
const requestInit = { headers: { Authorization: `Bearer ${process.env.TOKEN}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));

// From here on, the client checks each result against the tool's output schema.
const { tools } = await client.listTools();
assert(tools.every((tool) => tool.outputSchema));

async function call(name, args) {
  const result = await client.callTool({ name, arguments: args });
  assert(!result.isError, result.content[0].text);
  return result.structuredContent;
}

const { messages: [{ message, mailbox }] } = await call("search_messages", { query: "lunch" });
assert.match((await call("read_message", { message })).text, /At noon\?/);
const { contents } = await client.readResource({ uri: `mail://message/${message}` });
assert.match(contents[0].text, /At noon\?/);
const { draft, revision } = await call("create_draft", { mailbox, message, mode: "reply", body: "Yes." });
await call("send_draft", { draft, revision });
await call("send_draft", { draft, revision });

console.log(client.getNegotiatedProtocolVersion());
await client.close();
