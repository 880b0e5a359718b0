//! Where a login comes from. The helpers here follow docker/docker-credential-helpers, and the
//! refresh grant follows "Oauth2 Token Authentication" in the CNCF Distribution specification.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use super::proxy::{Action, Proxy, Registry, status};
use super::{LOGIN, pull_afresh};
use crate::world::{DEVELOPER, World};

const GRANT: &str = "scope=repository%3Ateam%2Fapp%3Apull&service=s&grant_type=refresh_token\
    &client_id=coldroom&refresh_token=made%2Bup";

/// Gives a token for the login or the identity token.
fn private(registry: &Registry) -> Proxy {
    registry.behind(|request, _| {
        let authorization = request.header("authorization");
        match request.path.starts_with("/token") {
            true if authorization.ends_with(LOGIN) || request.body == GRANT => {
                Action::Answer("200 OK".into(), json!({"access_token": "t"}).to_string())
            }
            true => status("401 No"),
            false if authorization == "Bearer t" => Action::Pass,
            false => request.challenge(),
        }
    })
}

fn save(world: &World, logins: Value) {
    world.write(world.home.join(".docker/config.json"), logins.to_string());
}

fn write_helper(world: &World, directory: &Path, name: &str, script: &str) {
    let file = directory.join(format!("docker-credential-{name}"));
    let file = world.write(file, format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(file, PermissionsExt::from_mode(0o755)).unwrap();
}

fn answering(host: &str, user: &str, secret: &str) -> String {
    let answer = json!({"ServerURL": host, "Username": user, "Secret": secret});
    format!("[ \"$1 $(cat)\" = 'get {host}' ] && echo '{answer}'")
}

mod needs_registry {
    /// The user makes no difference, so they run once.
    mod needs_root {
        use super::super::*;

        #[test]
        #[ignore]
        fn the_nearest_namespace_and_an_identity_token_count() {
            let world = World::new();
            let registry = Registry::start(&world);
            let proxy = private(&registry);
            let host = &proxy.host;
            let right = json!({"auth": LOGIN});
            let wrong = json!({"auth": "bm86bm8="});
            for (auths, code) in [
                (json!({host: wrong, format!("{host}/team"): right}), 0),
                (json!({host: right, format!("{host}/team/app"): wrong}), 125),
                (json!({format!("{host}/tea"): right, format!("{host}/team/app/x"): right}), 125),
                (json!({host: {"username": "me", "password": "made-up"}}), 0),
                (json!({host: {"auth": "MDAwMDo=", "identitytoken": "made+up"}}), 0),
            ] {
                save(&world, json!({"auths": auths}));
                pull_afresh(&world, &proxy.image()).exits(code);
            }
        }

        #[test]
        #[ignore]
        fn a_helper_gives_the_login_unless_a_sandbox_could_have_written_it() {
            let mut world = World::new();
            let registry = Registry::start(&world);
            let proxy = private(&registry);
            let host = &proxy.host;
            let own = world.home.join("bin");
            let planted = world.workspace.join("bin");
            world.set_env(
                "PATH",
                format!("bin:{}:{}:/usr/bin:/bin", planted.display(), own.display()),
            );
            let pull = |logins| {
                save(&world, logins);
                pull_afresh(&world, &proxy.image())
            };
            write_helper(&world, &own, "pass", &answering(host, "me", "made-up"));
            write_helper(&world, &own, "cloud", &answering(host, "<token>", "made+up"));
            write_helper(
                &world,
                &own,
                "empty",
                "echo credentials not found in native keychain; exit 1",
            );
            write_helper(&world, &own, "broken", "echo made-up; echo made-up >&2; exit 3");
            pull(json!({"auths": {host: {}}, "credsStore": "pass"})).ok();
            pull(json!({"credsStore": "broken", "credHelpers": {host: "cloud"}})).ok();
            pull(json!({"credsStore": "empty"})).exits(125).says("log in");
            pull(json!({"credsStore": "broken", "auths": {host: {"auth": LOGIN}}})).ok();
            let failed = pull(json!({"credsStore": "broken"}));
            assert!(
                !failed
                    .exits(125)
                    .says("docker-credential-broken failed")
                    .stderr
                    .contains("made-up")
            );
            pull(json!({"credsStore": "x/../docker-credential-pass"})).exits(125).says("bare name");

            write_helper(&world, &planted, "planted", &answering(host, "me", "made-up"));
            pull(json!({"credsStore": "planted"})).exits(125).says("not on PATH, outside");
            let from_elsewhere = || {
                let mut command = world.coldroom(&["image", "pull", &proxy.image()]);
                world.run(command.current_dir(&world.home), "")
            };
            from_elsewhere().ok();
            world.sh(DEVELOPER, &[], "true");
            from_elsewhere().exits(125).says("not on PATH, outside");

            let config = world.write("logins.json", json!({"credsStore": "pass"}).to_string());
            world.set_env("REGISTRY_AUTH_FILE", config);
            pull_afresh(&world, &proxy.image()).exits(125).says("a sandbox could write");
        }
    }
}
