# Scenarios that must fail, each under the feature that mailmcp does not offer. Any other failure fails the run.
server:
  # Progress notifications: a call is answered with one JSON object, not a stream.
  - tools-call-with-progress
  # Tools or prompts that change while the server runs. Ours change only with a restart, which ends the stream.
  - server-stateless:sep-2575-server-sends-tools-list-changed-on-subscription
  - server-stateless:sep-2575-server-sends-prompts-list-changed-on-subscription

# The suite also runs these, but does not count them:
# - tasks-*: the Tasks extension.
# - http-custom-header-server-validation: arguments mirrored in Mcp-Param headers, which no tool of ours asks for.
