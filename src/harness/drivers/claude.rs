//! Claude Code.

use serde_json::{Value, json};

use super::interface::{Driver, Launch, Login, Setup, export_home, in_home};
use crate::egress::gateway::{PLACEHOLDER_KEY, Protocol, Reason, Usage};
use crate::harness::agent::Harness;
use crate::harness::provider::Endpoint;
use crate::harness::stream::{AgentOutput, count, items, text};
use crate::harness::{FailureKind, mcp};

pub(super) const DRIVER: Driver = Driver {
    harness: Harness::Claude,
    package: "@anthropic-ai/claude-code",
    only_api: Some(Protocol::Messages),
    needs_model: false,
    has_mcp: true,
    steering: &[".claude", ".mcp.json", "CLAUDE.md", "CLAUDE.local.md", "AGENTS.md"],
    skills: ".claude/skills",
    conversations: ".claude/projects",
    login: Some(Login { file: ".claude/.credentials.json", moved_by: Some("CLAUDE_CONFIG_DIR") }),
    launch,
    read: Some(read),
};

/// With the user's own rules, a denial is what the user asked for, and no failure.
pub(super) const WITH_USERS_RULES: Driver = Driver { read: Some(read_past_denials), ..DRIVER };

/// Its shell runs this before each command.
const COMMAND_PREFIX: &str = ".claude/coldroom-env.sh";

fn launch(setup: &Setup, launch: &mut Launch) {
    let agent = setup.agent;
    if let Some((_, url)) = &setup.gateway {
        launch.env("ANTHROPIC_BASE_URL", url);
        // Unlike ANTHROPIC_API_KEY, this one is used without a question at the terminal.
        launch.env("ANTHROPIC_AUTH_TOKEN", PLACEHOLDER_KEY);
    }
    if matches!(Endpoint::of(agent), Ok(Some(Endpoint { cloud: Some(_), .. }))) {
        // It takes the gateway for Anthropic, whose newest fields and names a cloud lacks.
        launch.env("CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", "1");
        if let Some(model) = &agent.model {
            launch.env("ANTHROPIC_DEFAULT_HAIKU_MODEL", model);
            launch.env("ANTHROPIC_DEFAULT_SONNET_MODEL", model);
            launch.env("ANTHROPIC_DEFAULT_OPUS_MODEL", model);
        }
    }
    launch.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    launch.env("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1");
    // Otherwise it refuses to skip its permissions as uid 0, which an image may ask for.
    launch.env("IS_SANDBOX", "1");
    // Otherwise a role's MCP tools are found only by a search that not every server supports.
    launch.env("ENABLE_TOOL_SEARCH", "false");
    launch.env("MCP_TIMEOUT", mcp::STARTUP_TIMEOUT.as_millis().to_string());
    if let Some(home) = setup.machine_home {
        launch.keep_private_home();
        launch.env("CLAUDE_CODE_TMPDIR", in_home(""));
        launch.file(COMMAND_PREFIX, export_home(home));
        launch.env("CLAUDE_ENV_FILE", in_home(COMMAND_PREFIX));
    }
    let workspace = setup.workspace.to_string_lossy();
    launch.file(
        ".claude.json",
        json!({
            "hasCompletedOnboarding": true,
            "projects": {workspace: {"hasTrustDialogAccepted": !setup.guarded}},
        }),
    );
    launch.file(
        ".claude/settings.json",
        json!({
            "skipDangerousModePermissionPrompt": true,
            "sandbox": {"enabled": false},
            // Otherwise WebFetch first asks Anthropic about the host, and fails if it cannot.
            "skipWebFetchPreflight": true,
        }),
    );
    launch.file(mcp::CONFIG_FILE, mcp::config_file(&agent.mcp));

    launch.option("--mcp-config", Some(&in_home(mcp::CONFIG_FILE)));
    // The provider would search on the model's behalf, past the network policy.
    launch.args(["--disallowed-tools=WebSearch", "--dangerously-skip-permissions"]);
    launch.option("--model", agent.model.as_ref());
    launch.option("--effort", agent.reasoning_effort.as_ref());
    if setup.headless {
        launch.args(["--print", "--output-format=stream-json", "--verbose"]);
    }
    if setup.guarded {
        launch.args(["--setting-sources=user", "--strict-mcp-config"]);
        // Otherwise it replaces the shell's grep with one that skips what .gitignore names.
        launch.args(["--allowed-tools=Grep,Glob"]);
    }
    if setup.resume {
        launch.args(["--continue"]);
    }
}

fn read(output: &mut AgentOutput, event: &Value) {
    match text(&event["type"]) {
        "rate_limit_event" => {
            let limit = &event["rate_limit_info"];
            let is_spent = limit["status"] == "rejected" && limit["isUsingOverage"] != true;
            output.server_fault = is_spent.then_some(FailureKind::Quota);
        }
        "result" => read_result(output, event),
        _ => {}
    }
}

fn read_past_denials(output: &mut AgentOutput, event: &Value) {
    read(output, event);
    if event["type"] == "result" && event["is_error"] == false {
        output.end = Some(Ok(()));
    }
}

fn server_fault(result: &Value) -> Option<FailureKind> {
    if result["api_error"] == "usage_limit_reached" {
        return Some(FailureKind::Quota);
    }
    match Reason::of_status(result["api_error_status"].as_u64()?.try_into().ok()?) {
        Reason::Key => Some(FailureKind::Rejected),
        Reason::Quota => Some(FailureKind::Quota),
        Reason::Passing => Some(FailureKind::Unavailable),
        Reason::Content | Reason::Request => None,
    }
}

fn read_result(output: &mut AgentOutput, event: &Value) {
    output.server_fault = output.server_fault.or(server_fault(event));
    let usage = &event["usage"];
    let cached = count(&usage["cache_read_input_tokens"]);
    output.usage = Usage {
        input: count(&usage["input_tokens"])
            + count(&usage["cache_creation_input_tokens"])
            + cached,
        cached,
        output: count(&usage["output_tokens"]),
        reasoning: count(&usage["output_tokens_details"]["thinking_tokens"]),
    };
    output.message = text(&event["result"]).into();
    // `subtype` says "success" even after an error.
    if event["is_error"] != false {
        output.fail(event.get("result").unwrap_or(&event["subtype"]));
    } else if let Some(denial) = items(&event["permission_denials"]).first() {
        output.end = Some(Err(format!("it denied itself {}", text(&denial["tool_name"]))));
    } else {
        output.end = Some(Ok(()));
    }
}
