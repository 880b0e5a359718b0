//! Rules by method and path, and the rules and values that are refused.

use super::service::{CURL, Service, TOKEN};
use crate::world::{DEVELOPER, World, text};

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
    world.set_env("SHORT", "okapi");
    for (flags, why) in [
        ("okapi=a.test", "its name looks like a value"),
        (&format!("{}=a.test", TOKEN.replace('-', "_")), "its name looks like a value"),
        ("TOKEN=a.test:1,b.test:1", "a rule for each"),
        (&format!("npm:https://me:{TOKEN}@a.test:8443/"), "leave the login out"),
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
        assert!(!done.stderr.to_lowercase().contains(&TOKEN[8..].to_lowercase()), "{done:?}");
        assert!(!done.stderr.contains("okapi"), "{done:?}");
    }
    world.cli(&["run", "--secret", "TOKEN=GTE a.test", "true"]).exits(125).says("one of GET");
    world.cli(&["run", "--secret", "TOKEN=a.test", "--", "true"]).ok();
}

#[test]
fn a_granted_file_that_holds_the_value_is_named() {
    let mut world = World::new();
    world.set_env("NPM_TOKEN", TOKEN);
    let [npmrc, notes] = [".npmrc", "notes"].map(|name| world.write(world.home.join(name), TOKEN));
    let [npmrc, notes, home] = [&npmrc, &notes, &world.home].map(|path| text(path));
    for (flags, named) in [
        (&["--ro", npmrc][..], Some(npmrc)),
        (&["--ro", notes], Some(notes)),
        (&["--ro", home], Some(npmrc)),
        (&["--ro", home, "--hide", npmrc], None),
        (&[], None),
    ] {
        let done = world.cli(&[&["run", "--secret", "npm"], flags, &["--", "true"]].concat());
        let warning = format!("value of the secret NPM_TOKEN in {}", named.unwrap_or_default());
        assert_eq!(done.exits(0).stderr.contains(&warning), named.is_some(), "{done:?}");
    }
}
