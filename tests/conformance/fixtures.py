"""The tools, resources and prompts that the conformance suite calls by name, beside our own."""

import base64
import io
import json
import re
import wave

import mcp_types as types
from mcp.shared.exceptions import MCPError
from PIL import Image

from mailmcp import app
from mailmcp.agent.server import Methods


def _png():
    file = io.BytesIO()
    Image.new("RGB", (1, 1)).save(file, "png")
    return base64.b64encode(file.getvalue()).decode()


def _wav():
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(b"\x80")
    return base64.b64encode(file.getvalue()).decode()


def text(words):
    return types.TextContent(text=words)


def embedded(uri):
    return types.EmbeddedResource(
        resource=types.TextResourceContents(uri=uri, mime_type="text/plain", text="Inside.")
    )


def form(field, kind="string"):
    schema = {"type": "object", "properties": {field: {"type": kind}}, "required": [field]}
    return types.ElicitRequest(
        params=types.ElicitRequestFormParams(message=f"{field}?", requested_schema=schema)
    )


IMAGE = types.ImageContent(data=_png(), mime_type="image/png")
ROOTS = types.ListRootsRequest()
SAMPLING = types.CreateMessageRequest(
    params=types.CreateMessageRequestParams(
        messages=[types.SamplingMessage(role="user", content=text("Say something."))], max_tokens=50
    )
)

ANSWERS = {
    "test_simple_text": [text("Some text.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [types.AudioContent(data=_wav(), mime_type="audio/wav")],
    "test_embedded_resource": [embedded("test://embedded-resource")],
    "test_multiple_content_types": [text("Some text."), IMAGE, embedded("test://mixed-content-resource")],
    "test_error_handling": [text("This one always fails.")],
    "test_logging_tool": [text("Nothing was logged.")],
}

# What each tool asks the client, round by round.
QUESTIONS = {
    "test_streaming_elicitation": [{"user_name": form("name")}],
    "test_input_required_result_elicitation": [{"user_name": form("name")}],
    "test_input_required_result_sampling": [{"capital_question": SAMPLING}],
    "test_input_required_result_list_roots": [{"client_roots": ROOTS}],
    "test_input_required_result_request_state": [{"confirm": form("ok", "boolean")}],
    "test_input_required_result_tampered_state": [{"confirm": form("ok", "boolean")}],
    "test_input_required_result_multi_round": [{"step1": form("name")}, {"step2": form("color")}],
    "test_input_required_result_multiple_inputs": [
        {"user_name": form("name"), "greeting": SAMPLING, "client_roots": ROOTS}
    ],
}
BY_CAPABILITY = ("test_input_required_result_capabilities", "test_missing_capability")

# Keywords that must reach the client as they are.
RICH_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object"}},
    "properties": {"address": {"$ref": "#/$defs/address"}, "phone": {}, "email": {}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"required": ["address"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}

PROMPTS = {
    "test_simple_prompt": lambda _: [text("A prompt.")],
    "test_prompt_with_arguments": lambda given: [text(f"arg1='{given['arg1']}', arg2='{given['arg2']}'")],
    "test_prompt_with_embedded_resource": lambda given: [embedded(given["resourceUri"]), text("Read it.")],
    "test_prompt_with_image": lambda _: [IMAGE, text("Look at it.")],
    "test_input_required_result_prompt": lambda _: [text("A prompt, with its context.")],
}


class WithFixtures(Methods):
    async def list_tools(self, context, params):
        listed = await super().list_tools(context, params)
        schemas = {name: {"type": "object"} for name in [*ANSWERS, *QUESTIONS, *BY_CAPABILITY]}
        for name, schema in (schemas | {"json_schema_2020_12_tool": RICH_SCHEMA}).items():
            listed.tools.append(types.Tool(name=name, description="A fixture.", input_schema=schema))
        return listed

    async def call_tool(self, context, params):
        if params.name in ANSWERS:
            return types.CallToolResult(content=ANSWERS[params.name], is_error="error" in params.name)
        if params.name in QUESTIONS:
            return await self._ask(context, params, QUESTIONS[params.name])
        if params.name in BY_CAPABILITY:
            if context.session.client_capabilities.sampling is None:
                needed = {"requiredCapabilities": {"sampling": {}}}
                raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, "This needs sampling.", needed)
            return await self._ask(context, params, [{"greeting": SAMPLING}])
        return await super().call_tool(context, params)

    async def _ask(self, context, params, rounds):
        """The state between rounds is one of our signed cursors."""
        cursors = (await self._identify(context)).cursors(params.name)
        done = cursors.read(params.request_state, 0)
        if rounds[done].keys() <= (params.input_responses or {}).keys():
            done += 1
        if done < len(rounds):
            return types.InputRequiredResult(input_requests=rounds[done], request_state=cursors.write(done))
        answers = " ".join(answer.model_dump_json() for answer in params.input_responses.values())
        return types.CallToolResult(content=[text(f"state-ok: {answers}")])

    async def read_resource(self, context, params):
        uri = params.uri
        if uri == "test://static-text":
            contents = types.TextResourceContents(uri=uri, mime_type="text/plain", text="Some text.")
        elif uri == "test://static-binary":
            contents = types.BlobResourceContents(uri=uri, mime_type="image/png", blob=IMAGE.data)
        elif found := re.fullmatch(r"test://template/(\w+)/data", uri):
            contents = types.TextResourceContents(uri=uri, text=json.dumps({"id": found[1]}))
        else:
            return await super().read_resource(context, params)
        return types.ReadResourceResult(contents=[contents])

    async def get_prompt(self, context, params):
        if params.name not in PROMPTS:
            return await super().get_prompt(context, params)
        if "input_required" in params.name and not params.input_responses:
            return types.InputRequiredResult(input_requests={"user_context": form("context")})
        blocks = PROMPTS[params.name](params.arguments)
        return types.GetPromptResult(
            messages=[types.PromptMessage(role="user", content=each) for each in blocks]
        )


class ReplicaWithFixtures(app.Replica):
    def mcp_server(self):
        return WithFixtures(app._admitted_caller, self.audit, self.feed).server()
