//! What a build refuses before it runs or fetches anything.

use super::Project;

#[test]
fn what_is_not_supported_is_refused_by_name_and_line() {
    let project = Project::without_image();
    for (instruction, words) in [
        ("ADD https://example.com/a /a", "ADD of a URL"),
        ("ADD git@example.com:a/b.git /a", "ADD of a URL"),
        ("COPY --parents a/b /", "COPY --parents is not supported"),
        ("ONBUILD RUN true", "ONBUILD is not supported"),
        ("RUN --mount=type=secret,id=a true", "RUN --mount=type=secret,id=a is not supported"),
        ("RUN --mount=type=tmpfs,target=/proc/1 true", "nothing can be mounted at /proc/1"),
        ("RUN --network=host true", "RUN --network=host is not supported"),
        ("RUN --security=insecure true", "RUN --security=insecure is not supported"),
        ("FROM --platform=linux/s390x debian", "FROM --platform=linux/s390x is not supported"),
        ("RUM true", "cannot read RUM"),
        ("RUN cat <<END", "the here-document END has no end"),
        ("ENV A=\"open", "a closing \" is missing"),
        ("ENV A=1 B", "B has no value"),
        ("EXPOSE http", "http is not a port"),
        ("COPY --chmod=999 a b", "999 is not a mode"),
        ("COPY --from=0 a b", "this stage needs itself"),
        ("FROM $NOTHING", "$NOTHING names no image"),
    ] {
        let dockerfile = format!("FROM base\nRUN echo \\\n  started\n{instruction}\n");
        let done = project.build(&dockerfile, &[]);
        done.exits(125).says(words).says("--> Dockerfile:4");
        assert!(!done.stderr.contains("[1/"), "{}", done.stderr);
    }
}

#[test]
fn a_check_fetches_nothing_and_does_not_guess_at_the_bases_variables() {
    let project = Project::without_image();
    let dockerfile = "FROM debian AS first\nEXPOSE ${PORT:?}\nFROM scratch\nONBUILD RUN true";
    assert_eq!(project.build(dockerfile, &["--check", "--target", "FIRST"]).ok(), "");
    project.build(dockerfile, &["--check"]).exits(125).says("ONBUILD");
    project.build(dockerfile, &["--target", "third"]).exits(125).says("it has first");
    project.build(dockerfile, &["-t", "No Name"]).exits(125).says("No Name");
}

#[test]
fn a_dockerfile_past_a_limit_is_refused() {
    let project = Project::without_image();
    for (body, words) in [
        (format!("ENV A=ab\n{}", "ENV A=$A$A\n".repeat(60)), "may expand to 1 MiB"),
        (
            format!("ARG A=ab\n{}{}", "ARG A=$A$A\n".repeat(18), "ARG B=$A\n".repeat(100)),
            "64 MiB in all",
        ),
        (format!("ENV A={}", "${B:-".repeat(5000)), "may nest 32 deep"),
        ("USER a\n".repeat(2000), "at most 2000 instructions"),
        ("FROM scratch\n".repeat(200), "at most 200 stages"),
        ("EXPOSE 1-20000".into(), "at most 10000"),
        ("#\n".repeat(600_000), "the limit of 1 MiB"),
        ("R\0U\0N\0".into(), "save it as UTF-8"),
    ] {
        project.build(&format!("FROM scratch\n{body}"), &[]).exits(125).says(words);
    }
}

#[test]
fn a_dockerfile_or_ignore_file_that_is_a_fifo_or_leads_out_is_refused() {
    let project = Project::without_image();
    project.write("../outside/file", "FROM scratch\n");
    let build = || project.cli(&["image", "build", "."]);
    build().exits(125).says("has no Dockerfile or Containerfile");
    for name in ["Containerfile", ".dockerignore"] {
        project.host(&format!("mkfifo {name}"));
        build().exits(125).says("is not a regular file");
        project.host(&format!("ln -sf ../outside/file {name}"));
        build().exits(125).says("is a link");
        project.host(&format!("rm {name}; cp ../outside/file {name}"));
        build().ok();
    }
}
