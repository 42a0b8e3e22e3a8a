# Scenarios that must fail, each under the feature that mailmcp does not offer. Any other failure fails the run.
server:
  # Progress notifications: a call is answered with one JSON object, not a stream.
  - tools-call-with-progress
  # Log notifications.
  - logging-set-level
  - tools-call-with-logging
  # Sampling, which in this revision needs a session.
  - tools-call-sampling
  # Form elicitation, which in this revision needs a session.
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
  # resources/subscribe, which needs a session. These clients have wait_for_changes.
  - resources-subscribe
  - resources-unsubscribe
  # Session ids, without which this scenario warns and stops. Its 2026-07-28 form passes.
  - server-sse-multiple-streams
