//! Rules by method and path, and the rules and values that are refused.

use super::service::{CURL, Service, TOKEN};
use crate::world::{DEVELOPER, World};

#[test]
fn methods_and_paths_narrow_a_host() {
    let service = Service::new();
    let host = &service.at.host;
    let policy =
        format!("secrets = ['TOKEN=GET {host}/repos/me', 'TOKEN=POST {host}/repos/*/talk']");
    service.world.write("../policy.toml", policy);
    let requests = [
        ("GET /repos/me", 200),
        ("GET /repos/me/app?page=2", 200),
        ("POST /repos/you/talk", 200),
        ("DELETE /repos/me", 403),
        ("POST /repos/me", 403),
        ("GET /repos/meet", 403),
        ("GET /repos/me/../you", 403),
        ("GET /repos/me/%2e%2e/you", 403),
        ("GET /repos/me/..%2fyou", 403),
        ("POST /repos/you%2fapp/talk", 403),
        ("GET /repos/me -H X-HTTP-Method-Override:DELETE", 403),
    ];
    let mut script = String::new();
    for (request, _) in requests {
        let request = request.replacen(' ', &format!(" https://{host}"), 1);
        script += &format!("{CURL} --path-as-is -o /dev/null -w '%{{http_code}} ' -X {request}\n");
    }
    let (done, report) = service.world.report(DEVELOPER, &["--policy", "../policy.toml"], &script);
    assert_eq!(done.ok(), requests.map(|(_, status)| status.to_string()).join(" "));
    assert_eq!(service.heard().len(), 3);
    assert_eq!(report["violations"][0]["target"], format!("DELETE https://{host}/repos/me"));
    let asked = service.world.cli(&["explain", "--policy", "../policy.toml", "--connect", host]);
    assert!(asked.ok().contains(&format!("only for GET {host}/repos/me and POST")), "{asked:?}");
}

#[test]
fn allowing_the_host_too_opens_its_other_paths_but_not_to_the_secret() {
    let service = Service::new();
    let host = &service.at.host;
    let rule = format!("TOKEN={host}/narrow");
    let script = format!(
        "curl -s -o /dev/null -w '%{{http_code}} ' https://{host}/open
         {CURL} -o /dev/null -w '%{{http_code}}' https://{host}/open"
    );
    assert_eq!(service.world.sh(DEVELOPER, &["--secret", &rule], &script), "403 403");
    let flags = ["--secret", &rule, "--allow-host", host];
    assert_eq!(service.world.sh(DEVELOPER, &flags, &script), "200 403");
    assert!(service.authorized().is_empty());
}

#[test]
fn a_wrong_rule_or_value_is_refused_with_its_cause_and_without_the_value() {
    let mut world = World::new();
    let odd = format!("{TOKEN}+/x:y==");
    world.set_env("TOKEN", TOKEN);
    world.set_env("ODD", &odd);
    world.set_env("LINES", format!("{TOKEN}\r\n"));
    world.set_env("COPY", format!("https://me:{TOKEN}@a.test"));
    world.set_env("EMPTY", "");
    for (flags, why) in [
        ("UNSET=a.test", "the secret UNSET is not set"),
        ("github", "the secret GH_TOKEN is not set"),
        ("EMPTY=a.test", "is empty"),
        ("LINES=a.test", "line break"),
        ("PATH=a.test", "cannot be a secret"),
        ("TOKEN", "write VARIABLE=HOST"),
        (TOKEN, "write VARIABLE=HOST"),
        (&format!("TOKEN={TOKEN}"), "its own value as a host"),
        (&format!("ODD={odd}"), "a rule for a secret is wrong"),
        (&format!("TOKEN=me:{TOKEN}"), "a port is a number"),
        ("TOKEN=*.a.test", "wildcard"),
        ("TOKEN=http://a.test", "only over HTTPS"),
        ("TOKEN=a.test:80", "only over HTTPS"),
        ("TOKEN=a.test/b/../c", "no `..`"),
        ("TOKEN=cargo:a.test", "write cargo:NAME@HOST"),
        ("TOKEN=a.test --env TOKEN", "both by `--secret` and by `--env`"),
        ("TOKEN=a.test --env COPY", "would be inside, in the variable COPY"),
    ] {
        let args: Vec<&str> = flags.split(' ').collect();
        let done = world.cli(&[&["run", "--secret"], &args[..], &["--", "true"]].concat());
        done.exits(125).says(why);
        assert!(!done.stderr.to_lowercase().contains(&TOKEN.to_lowercase()), "{done:?}");
    }
    world.cli(&["run", "--secret", "TOKEN=a.test", "--", "true"]).ok();
}
