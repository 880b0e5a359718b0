//! pi and OpenCode treat a provider behind the gateway as they would without it.

use super::model::Request;
use super::sight::{PNG, draw, open};
use super::*;

for_each_cli!(deepseek_thinks_over_several_turns_and_is_sent_no_image: opencode pi);
for_each_cli!(mistral_is_sent_no_field_that_it_refuses: opencode pi);
for_each_cli!(keys_describe_a_model_that_no_catalog_has: opencode pi);
for_each_cli!(a_model_is_not_swapped_for_one_with_a_similar_name: pi);
for_each_cli!(openrouter_gets_the_effort_in_its_own_field: pi);
for_current_pi!(
    claude_behind_a_proxy_thinks_as_its_catalog_entry_says
    deepseek_thinks_over_several_turns_and_is_sent_no_image
    mistral_is_sent_no_field_that_it_refuses
    keys_describe_a_model_that_no_catalog_has
    a_model_is_not_swapped_for_one_with_a_similar_name
);

/// Has the CLI draw a picture and open it, and gives its last request.
fn look(cli: &str, key_env: &str, keys: &str) -> Request {
    let mut world = world_with_clis();
    world.set_env(key_env, KEY);
    let picture = world.workspace.join("shot.png");
    let steps = vec![draw("shot.png"), open(cli, picture), Step::Say("Seen.".into())];
    let model = Model::start(move |_| steps.clone());
    let url = base_url(cli, &model);
    let agent = format!("harness = '{cli}'\nbase_url = '{url}'\napi_key_env = '{key_env}'\n{keys}");
    world.write("coldroom.toml", format!("[agent]\n{agent}\n"));
    assert_eq!(world.cli(&["agent", "-c", "coldroom.toml", "--prompt", "Look."]).ok(), "Seen.");
    assert_eq!(model.requests().len(), 3);
    model.requests().pop().unwrap()
}

fn reply_limit(request: &Request) -> u64 {
    let body = &request.body;
    body.get("max_tokens").unwrap_or(&body["max_completion_tokens"]).as_u64().unwrap()
}

fn deepseek_thinks_over_several_turns_and_is_sent_no_image(cli: &str) {
    let last =
        look(cli, "DEEPSEEK_API_KEY", "model = 'deepseek-v4-pro'\nreasoning_effort = 'high'");
    assert_eq!(last.body["reasoning_effort"], "high");
    let messages = last.body["messages"].as_array().unwrap().iter();
    let thoughts = messages.filter(|message| message["reasoning_content"] == protocols::THOUGHT);
    assert_eq!(thoughts.count(), 2);
    assert!(last.images().is_empty());
    assert!(reply_limit(&last) >= 32_000);
    if cli == "pi" {
        assert_eq!(last.body["thinking"]["type"], "enabled");
        assert_eq!(last.body.get("store"), None);
    }
}

fn mistral_is_sent_no_field_that_it_refuses(cli: &str) {
    assert_eq!(look(cli, "MISTRAL_API_KEY", "model = 'mistral-medium-latest'").images(), [PNG]);
}

fn openrouter_gets_the_effort_in_its_own_field(cli: &str) {
    let keys = "model = 'anthropic/claude-sonnet-4.5'\nreasoning_effort = 'high'";
    let last = look(cli, "OPENROUTER_API_KEY", keys);
    assert_eq!(last.body["reasoning"]["effort"], "high");
    assert_eq!(last.images(), [PNG]);
    assert!(last.body.to_string().contains("cache_control"));
}

fn claude_behind_a_proxy_thinks_as_its_catalog_entry_says(cli: &str) {
    let keys = "model = 'claude-sonnet-5'\napi = 'messages'\nreasoning_effort = 'high'";
    assert_eq!(look(cli, "MODEL_KEY", keys).body["thinking"]["type"], "adaptive");
}

fn keys_describe_a_model_that_no_catalog_has(cli: &str) {
    let last = look(cli, "MODEL_KEY", "model = 'own'\nvision = false\ncontext_tokens = 40000");
    assert!(last.images().is_empty());
    assert_eq!(reply_limit(&last), 10_000);
}

fn a_model_is_not_swapped_for_one_with_a_similar_name(cli: &str) {
    assert_eq!(look(cli, "DEEPSEEK_API_KEY", "model = 'deepseek-v4-p'").model(), "deepseek-v4-p");
}

/// A stand-in for the CLI, since a real one would call its provider.
#[test]
fn geminis_login_gets_the_cloud_project_and_a_key_does_not() {
    let mut world = World::new();
    world.write(world.home.join(".gemini/oauth_creds.json"), r#"{"access_token": "made-up"}"#);
    let script = r#"
        echo '{"type":"message","role":"assistant","content":"in '${GOOGLE_CLOUD_PROJECT-none}'"}'
        echo '{"type":"result","status":"success"}'"#;
    write_program(&world, world.root.join("bin/gemini"), script);
    world.set_env("PATH", format!("{}/bin:/usr/bin:/bin", world.root.display()));
    world.set_env("GOOGLE_CLOUD_PROJECT", "okapi");
    let ask = |flag| world.cli(&["agent", "gemini", flag, "--prompt", "Hello."]).ok();
    assert_eq!(ask("--login"), "in okapi");
    assert_eq!(ask("--base-url=http://127.0.0.1:1"), "in none");
}
