//! A Dockerfile and its context are untrusted.

use crate::images::layout::{Layout, layer};
use crate::machines::build::Project;
use crate::network::server::Server;
use crate::world::text;

#[test]
#[ignore]
fn no_source_leads_out_of_the_context_or_of_an_image() {
    let project = Project::new();
    let outside = text(project.canary.parent().unwrap());
    project.host(&format!("ln -s {outside} absolute; ln -s ../outside relative; ln -s loop loop"));
    let copy = |source: &str| {
        project.build(&format!("FROM base AS a\nCOPY . /\nFROM base\nCOPY {source} /got/"), &[])
    };
    for from in ["", "--from=a "] {
        for source in
            ["absolute/canary", "relative/canary", "relative", "../outside/canary", outside]
        {
            copy(&format!("{from}{source}")).exits(125).says("is not in the");
        }
        copy(&format!("{from}loop")).exits(125).says("too many symlinks");
    }
    let globs = "absolute/* rel*/can* ../*/canary src/*";
    assert_eq!(project.look(&copy(globs).ok(), "ls /got"), "calc.py");

    // The control: the same names, where they do lead to a file of the context.
    project.write("outside/canary", "inner");
    assert_eq!(project.look(&copy("relative/canary").ok(), "cat /got/canary"), "inner");
}

#[test]
#[ignore]
fn an_archive_writes_nothing_outside_the_image() {
    let project = Project::new();
    let outside = text(project.canary.parent().unwrap());
    let add = |members: &[&str]| {
        project.write("archive", layer(members));
        project.build("FROM base\nADD archive /a/", &[])
    };
    assert_eq!(project.look(&add(&["../../b"]).ok(), "ls /a"), "b");
    add(&[&format!("twin = {outside}/canary")]).exits(125).says("hard link to no file");
    let image = add(&[&format!("out -> {outside}"), "out/new"]).ok();
    assert_eq!(project.look(&image, "ls /a/out/"), "new");
    assert_eq!(project.host("ls ../outside"), "canary");
}

#[test]
#[ignore]
fn a_store_inside_the_context_is_not_copied() {
    let project = Project::new();
    project.write_dockerfile("FROM base\nCOPY . /all");
    let image = project.cli(&["image", "build", "..", "-f", "Dockerfile"]).ok();
    assert_eq!(project.look(&image, "ls /all | xargs"), "app home oci outside");
}

#[test]
#[ignore]
fn a_dockerfile_names_only_the_host_paths_and_registries_that_the_user_did() {
    let project = Project::new();
    project.host("cp -r ../oci ../private");
    for dockerfile in ["FROM oci:../private:v1", "FROM base\nCOPY --from=OCI:../private:v1 /bin /a"]
    {
        project.build(dockerfile, &[]).exits(125).says("may not read the host's");
    }
    project.build(&format!("FROM {}", Layout::REFERENCE), &[]).ok();
    project.build("ARG A\nFROM $A", &["--build-arg", "A=oci:../private:v1"]).ok();

    let server = Server::hello("127.0.0.1");
    let dockerfile = format!("FROM {}/app", server.host());
    project.build(&dockerfile, &[]).exits(125).says(&format!("--allow-host {}", server.host()));
    assert!(server.heard().is_empty());
    project.build(&dockerfile, &["--allow-host", &server.host()]).exits(125);
    assert!(!server.heard().is_empty());
}

#[test]
#[ignore]
fn a_failure_says_why_a_host_was_denied() {
    let project = Project::new();
    let to = Server::hello(crate::network::server::REMOTE).host();
    let dockerfile = format!("FROM base\nRUN wget -q http://{to}/");
    let done = project.build(&dockerfile, &["--allow-host", "other.invalid"]);
    done.exits(125)
        .says(&format!("{to} was denied: no allowed host matches; to allow it: --allow"));
}

#[test]
#[ignore]
fn a_run_has_only_what_was_granted_and_a_failure_names_the_flag() {
    let project = Project::new();
    let server = Server::hello("127.0.0.1");
    let granted = ["--host-port", &server.port()];
    let fetch = format!("wget -qO /got http://{}/", server.host());
    let done = project.build(&format!("FROM base\n\nRUN printf '\\033[2J'; {fetch}"), &[]);
    done.exits(125).says("RUN failed: exited with 1").says("Dockerfile:3").says(&granted.join(" "));
    assert!(done.stdout.is_empty() && done.stderr.contains(r"\u{1b}[2J"), "{done:?}");
    project.build(&format!("FROM base\nRUN --network=none {fetch}"), &granted).exits(125);
    assert!(server.heard().is_empty());
    project.build(&format!("FROM base\nRUN {fetch}"), &granted).ok();

    let read = format!("FROM base\nRUN cat {}", text(&project.canary));
    project.build(&read, &[]).exits(125);
    project.build(&read, &["--ro", text(&project.canary)]).ok();
    project.build(&read, &[]).exits(125);
    project.build("FROM base\nRUN sleep 60", &["--timeout", "100ms"]).exits(125).says("timed out");
}

#[test]
#[ignore]
fn the_callers_variables_secrets_and_proxies_stay_out_of_the_image() {
    let mut project = Project::new();
    project.set_env("TOKEN", "made-up-token");
    project.set_env("TZ", "made-up-zone");
    let flags = ["--secret", "TOKEN=example.com", "--env", "GIVEN=1", "--build-arg", "ftp_proxy=2"];
    let image = project.build("FROM base\nRUN env > /seen", &flags).ok();
    let seen = project.look(&image, "cat /seen");
    for name in ["GIVEN=1", "ftp_proxy=2", "TOKEN=", "https_proxy="] {
        assert!(seen.contains(name), "{seen}");
    }
    assert!(!seen.contains("made-up") && !seen.contains("LANG"), "{seen}");
    let stored = project.look(&image, "env").to_lowercase();
    assert!(!["given", "proxy", "token"].iter().any(|name| stored.contains(name)), "{stored}");
    assert_eq!(project.host("grep -rls made-up-token ../store || true"), "");
}
