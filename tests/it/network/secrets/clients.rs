//! The ready names, with each service's real clients.

use super::service::{Service, TOKEN};

const GIT: &str = "git -c user.name=test -c user.email=test@example.invalid";

fn with_repositories() -> Service {
    let mut service = Service::new();
    service.world.set_env("GH_TOKEN", TOKEN);
    service.world.host(&format!(
        "for name in app other; do git init -q --bare -b main ../service/me/$name.git; done
         git init -q -b main; head -c 2M /dev/urandom > large; git add .; {GIT} commit -qm First
         git remote add origin git@github.com:me/app.git"
    ));
    service
}

#[test]
fn git_pushes_to_github_and_clones_over_https_though_its_remote_is_for_ssh() {
    let service = with_repositories();
    let push = "export GIT_TERMINAL_PROMPT=0; git push -q https://github.com/me/app.git main";
    let args = ["run", "--allow-host", "github.com", "--", "sh", "-ec", push];
    service.behind_proxy(&args).exits(128).says("could not read Username");

    let script = "git push -q origin main; git clone -q https://github.com/me/app.git /tmp/copy
                  cmp large /tmp/copy/large";
    service.behind_proxy(&["run", "--secret", "github", "--", "sh", "-ec", script]).ok();
    let pushed = service.world.host("git -C ../service/me/app.git rev-parse main");
    assert_eq!(pushed, service.world.host("git rev-parse main"));
}

#[test]
fn a_token_for_one_repository_reaches_no_other() {
    let service = with_repositories();
    let script = "git push -q origin main; ! git push -q https://github.com/me/other.git main";
    let args = ["run", "--secret", "github:github.com/me/app", "--", "sh", "-ec", script];
    service.behind_proxy(&args).exits(0).says("403");
    assert!(service.heard().iter().all(|request| !request.contains("other")));
    assert_eq!(service.world.host("git -C ../service/me/app.git branch"), "* main");
}

mod needs_gh {
    use super::*;

    #[test]
    #[ignore]
    fn gh_calls_the_api_of_github_and_of_an_enterprise_server() {
        let mut service = Service::new();
        service.world.set_env("GH_TOKEN", TOKEN);
        service.world.set_env("GH_ENTERPRISE_TOKEN", TOKEN);
        for path in ["user", "api/v3/user"] {
            service.world.write(format!("../service/{path}"), r#"{"login": "me"}"#);
        }
        let script = "gh api user --jq .login";
        for rule in ["github", "github:api.test"] {
            let said = service.behind_proxy(&["run", "--secret", rule, "--", "sh", "-ec", script]);
            assert_eq!(said.ok(), "me");
        }
        assert_eq!(service.authorized(), ["GET api.github.com/user", "GET api.test/api/v3/user"]);
    }
}

mod needs_packages {
    use super::*;

    /// The service, as a registry of the package `answer` at api.test.
    fn registry() -> Service {
        let service = Service::new();
        let world = &service.world;
        let mut fill = world.command("python3");
        fill.args(["-", "https://api.test"]);
        world
            .run(fill.current_dir(world.root.join("service")), include_str!("../registry.py"))
            .ok();
        service
    }

    /// Shows that `script` prints 42 with the secret, and fails with a wrong value for it.
    fn installs(service: &mut Service, variable: &str, rule: &str, script: &str) {
        let args = ["run", "--secret", rule, "--", "sh", "-ec", script];
        service.world.set_env(variable, "made-up-and-wrong");
        assert_ne!(service.behind_proxy(&args).code, 0);
        assert!(service.heard().iter().any(|request| request.starts_with("GET ")));
        service.world.set_env(variable, TOKEN);
        assert_eq!(service.behind_proxy(&args).ok(), "42");
    }

    #[test]
    #[ignore]
    fn npm_installs_from_a_private_registry() {
        let mut service = registry();
        service.world.write("package.json", "{}");
        // A `cafile`, as many companies set, must not keep npm from trusting the sandbox's authority.
        let settings = "audit=false\nfetch-retries=0\ncafile=/etc/ssl/certs/ca-certificates.crt\n";
        service.world.write(".npmrc", settings);
        let script = r#"npm install answer >&2; node -p 'require("answer")'"#;
        installs(&mut service, "NPM_TOKEN", "npm:api.test/npm", script);
    }

    #[test]
    #[ignore]
    fn pip_installs_from_a_private_index() {
        let mut service = registry();
        let page = r#"<!DOCTYPE html><a href="/pip/answer-1.0-py3-none-any.whl">answer</a>"#;
        service.world.write("../service/simple/answer/index.html", page);
        let script = "/usr/bin/python3 -m pip install --no-input --disable-pip-version-check \
                          --target /tmp/to answer >&2
                      cd /tmp/to; python3 -c 'import answer; print(answer.ANSWER)'";
        installs(&mut service, "PYPI_TOKEN", "pip:api.test", script);
    }

    #[test]
    #[ignore]
    fn cargo_fetches_from_a_private_registry() {
        let mut service = registry();
        service.world.show_rust();
        // "Registry Authentication" in the Cargo Book: with this, every request has the token.
        let config = r#"{"dl": "https://api.test/cargo", "auth-required": true}"#;
        service.world.write("../service/cargo/config.json", config);
        let manifest = "package = { name = 'app', edition = '2021' }
                        dependencies.answer = { version = '1', registry = 'own' }";
        service.world.write("Cargo.toml", manifest);
        service.world.write("src/main.rs", r#"fn main() { println!("{}", answer::ANSWER) }"#);
        installs(
            &mut service,
            "CARGO_REGISTRIES_OWN_TOKEN",
            "cargo:own@api.test/cargo",
            "cargo run",
        );
    }
}
