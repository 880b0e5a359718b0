//! Stages, variables, here-documents and the configuration.

use serde_json::{Value, json};

use crate::machines::build::Project;

#[test]
#[ignore]
fn stages_and_arguments_have_their_scopes() {
    let project = Project::new();
    let dockerfile = r#"
        ARG BASE=base WORD=default OTHER=global
        FROM $BASE AS unneeded
        RUN false
        FROM --platform=$BUILDPLATFORM ${BASE} AS Maker
        ARG WORD
        ARG TARGETOS
        RUN echo "$WORD ${OTHER-unset} $TARGETOS" > /made
        ENV KEPT=one
        FROM maker AS child
        ENV KEPT=two OLD=$KEPT PATH=/opt:$PATH
        ENV SPACED  a "b  c"
        ARG KEPT=argument
        RUN ["sh", "-c", "echo $KEPT $OLD $WORD >> /made"]
        FROM child
        WORKDIR /srv/app
        WORKDIR ../${OLD:+next}
        COPY --from=1 /made first
    "#;
    let flags = ["--build-arg", "WORD=given", "--build-arg", "TYPO=1", "-t", "app:1", "-t", "app"];
    project.build(dockerfile, &flags).says("no ARG takes the build argument TYPO").ok();
    let script = r#"pwd; cat first /made; echo "${WORD-unset} $SPACED ${PATH%%:*}""#;
    let expected =
        "/srv/next\ngiven unset linux\ngiven unset linux\ntwo one given\nunset a b  c /opt";
    assert_eq!(project.look("app:1", script), expected);
    let maker = project.build(dockerfile, &["--target", "maker"]).ok();
    assert_eq!(project.look(&maker, "cat /made"), "default unset linux");
}

#[test]
#[ignore]
fn here_documents_work_anywhere_in_a_command_and_in_a_file_saved_on_windows() {
    let project = Project::new();
    let dockerfile = "\u{feff}FROM base
ENV WHO=world
WORKDIR /out
RUN <<END
# A comment, and a line that is no instruction:
echo $WHO > 1
END
RUN cat <<'ONE' > 2 && cat << TWO > 3 \\
  # Between the parts of a line.
  && echo $(( 1 << 2 )) '<<NO' > 4
$WHO
ONE
$WHO
TWO
RUN <<-END
\t#!/bin/awk -f
\tBEGIN { print \"awk\" > \"5\" }
\tEND
COPY <<6 <<\"7\" ./
'$WHO' \\$WHO
6
$WHO
7
SHELL [\"/bin/env\", \"A=shell\", \"sh\", \"-c\"]
run echo $A > 8
RUN cat << UNENDED
";
    let seen = project
        .build_and_look(&dockerfile.replace('\n', "\r\n"), "cat *; ls /coldroom/build || true");
    assert_eq!(seen, "world\n$WHO\nworld\n4 <<NO\nawk\n'world' $WHO\n$WHO\nshell");
}

#[test]
#[ignore]
fn the_escape_directive_changes_continuations_and_escapes() {
    let dockerfile =
        "# syntax=docker/dockerfile:1\n# escape=`\nFROM base\nENV A=c:\\ B=`$A `\n C=c";
    assert_eq!(Project::new().build_and_look(dockerfile, r#"printf %s "$A$B$C""#), "c:\\$Ac");
}

#[test]
#[ignore]
fn a_temporary_mount_is_writable_and_stays_out_of_the_image() {
    let dockerfile = "FROM base
        RUN --mount=type=cache,target=/srv --mount=type=tmpfs,dst=/a/b touch /srv/x /a/b/x /kept";
    assert_eq!(
        Project::new().build_and_look(dockerfile, "ls /srv/x /a/b/x /kept || true"),
        "/kept"
    );
}

#[test]
#[ignore]
fn the_configuration_records_what_no_step_uses() {
    let project = Project::new();
    project
        .build(
            "FROM base\nCMD inherited\nLABEL a=0 old=kept\nSHELL [\"ash\", \"-c\"]",
            &["-t", "parent"],
        )
        .ok();
    let dockerfile = r#"FROM parent
        ENTRYPOINT []
        ENTRYPOINT serve "$A"
        LABEL a=1 "b c"='$d'
        EXPOSE 80 53/UDP 8000-8001
        VOLUME ["/data"]
        STOPSIGNAL SIGINT
        HEALTHCHECK --interval=1m30s --retries=2 CMD ["ping", "<<a"]
        USER agent:agent
    "#;
    project.build(dockerfile, &["-t", "child"]).ok();
    project.cli(&["image", "save", "child", "../child.tar"]).ok();
    let read = |path: &str| -> Value {
        serde_json::from_str(&project.host(&format!("tar -xOf ../child.tar {path}"))).unwrap()
    };
    let blob =
        |of: &Value| read(&format!("blobs/{}", of["digest"].as_str().unwrap().replace(':', "/")));
    let mut config = blob(&blob(&read("index.json")["manifests"][0])["config"])["config"].take();
    config.as_object_mut().unwrap().remove("Env");
    let expected = json!({
        "Entrypoint": ["ash", "-c", "serve \"$A\""],
        "ExposedPorts": {"53/udp": {}, "80/tcp": {}, "8000/tcp": {}, "8001/tcp": {}},
        "Healthcheck": {"Test": ["CMD", "ping", "<<a"], "Interval": 90_000_000_000u64, "Retries": 2},
        "Labels": {"a": "1", "b c": "$d", "old": "kept"},
        "Shell": ["ash", "-c"],
        "StopSignal": "SIGINT",
        "User": "agent:agent",
        "Volumes": {"/data": {}},
        "WorkingDir": "/srv",
    });
    assert_eq!(config, expected);
}
