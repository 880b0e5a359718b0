//! `COPY`, `ADD` and `.dockerignore`.

use crate::images::layout::layer;
use crate::machines::build::Project;
use crate::world::is_root;

#[test]
#[ignore]
fn sources_and_destinations_follow_dockers_rules() {
    let project = Project::new();
    project.host("mkdir -p d/e; touch a.txt b.txt 'c [1].md' d/e/f; ln -s a.txt link; ln -s ./e//f d/l; mkfifo d/p");
    let dockerfile = r#"FROM base
        WORKDIR /out
        COPY a.txt renamed
        COPY *.txt nothing* globbed/
        COPY --link d contents
        COPY link .
        COPY ../b.txt contents
        COPY ["c [[]1].md", "*/e/?", "/out/json/"]
    "#;
    let seen = project.build_and_look(
        dockerfile,
        "find . ! -type d | sort | xargs; readlink contents/l; stat -c %F link contents/p",
    );
    let files = "./contents/b.txt ./contents/e/f ./contents/l ./contents/p ./globbed/a.txt \
                 ./globbed/b.txt ./json/c [1].md ./json/f ./link ./renamed";
    assert_eq!(seen, format!("{files}\n./e//f\nregular empty file\nfifo"));
    for (instruction, words) in [
        ("COPY missing /", "missing is not in the context"),
        ("COPY a.txt b.txt /file", "must end with a /"),
        ("COPY d /etc/passwd", "/etc/passwd is not a directory"),
        ("COPY a.txt /.wh.bin", "marks a removal"),
        ("COPY --chown=nobody a.txt /", "nobody is not in the image's /etc/passwd"),
    ] {
        let done = project.build(&format!("FROM base\n{instruction}"), &[]);
        done.exits(125).says(words).says("Dockerfile:2");
    }
}

#[test]
#[ignore]
fn a_destination_goes_through_the_images_symlinks_and_its_directories_stay_as_they_are() {
    let project =
        Project::on(&[layer(&["usr/", "usr/lib/ #750", "lib -> /usr/lib", "up -> ../../new"])]);
    project.host("mkdir -p root/lib root/tmp; touch root/lib/a root/tmp/b; chmod 640 root/lib/a");
    let dockerfile = "FROM base\nCOPY root /\nCOPY --chmod=u+x,go= root/lib/a /up/\nCOPY --chmod=4711 root/tmp/b /lib";
    let seen = project.build_and_look(
        dockerfile,
        "readlink /lib; stat -c %a /usr/lib /tmp /usr/lib/a /new/a /usr/lib/b",
    );
    assert_eq!(seen, "/usr/lib\n750\n1777\n640\n700\n4711");
}

#[test]
#[ignore]
fn a_copy_from_an_image_keeps_modes_and_hard_links_and_leaves_out_what_was_removed() {
    let dockerfile = "FROM base AS maker
        RUN mkdir -p /a/shut && cd /a && echo x > shut/x && touch gone one && ln one two && chmod 0 shut/x shut
        RUN rm /a/gone
        FROM scratch
        COPY --from=base /bin /bin
        COPY --from=maker /a /b";
    let seen = Project::new().build_and_look(
        dockerfile,
        "cd /b; ls | xargs; stat -c %a shut; stat -c %h one; cat shut/x",
    );
    assert_eq!(seen, "one shut two\n0\n2\nx");
}

#[test]
#[ignore]
fn owners_come_from_chown_from_the_source_image_and_from_user() {
    let project = Project::new();
    let dockerfile = "FROM base AS maker
        COPY --chown=agent src /home/agent/src
        COPY --chown=7:agent src/calc.py /home/
        FROM base
        COPY --from=maker /home /home
        COPY --from=maker /home/agent/src /above/src
        COPY src /plain
        USER agent
        WORKDIR /work
        USER root";
    let image = project.build(dockerfile, &[]).ok();
    project.cli(&["image", "save", &image, "../image.tar"]).ok();
    let list = "cd ..; tar -xf image.tar blobs; for blob in blobs/*/*; do tar --numeric-owner -tvf $blob || true; done";
    let listed = project.host(&format!("({list}) | awk '{{print $6, $2}}'"));
    for expected in ["home/agent/src/calc.py 1000/1000", "home/calc.py 7/1000", "plain/calc.py 0/0"]
    {
        assert!(listed.contains(expected), "{expected}: {listed}");
    }
    assert!(listed.replace("work/", "work").contains("work 1000/1000"), "{listed}");
    assert!(listed.replace("above/", "above").contains("above 0/0"), "{listed}");
    if is_root() {
        let run = "USER agent\nRUN id -u > id\nUSER 0";
        assert_eq!(
            project.build_and_look(&format!("{dockerfile}\n{run}"), "cat id; stat -c %u id"),
            "1000\n1000"
        );
    }
}

#[test]
#[ignore]
fn add_unpacks_a_tar_by_its_content_and_copy_does_not() {
    let project = Project::new();
    project.write("plain", layer(&["d/", "d/f", "d/twin = d/f", "l -> d", "l/through"]));
    project.host("gzip -k plain; echo text | gzip > text.tar.gz; : > empty.tar");
    project.host(r#"python3 -c 'import bz2, lzma
for name, module in ("plain.bz2", bz2), ("plain.xz", lzma): open(name, "wb").write(module.compress(open("plain", "rb").read()))'"#);
    let kinds = ["", ".gz", ".bz2", ".xz"];
    let adds = kinds.map(|kind| format!("ADD plain{kind} /out{kind}\n")).concat();
    let dockerfile =
        format!("FROM base\n{adds}ADD text.tar.gz empty.tar /kept/\nCOPY plain /kept/");
    let seen = project
        .build_and_look(&dockerfile, "cat /out*/d/twin /out/d/through; echo; ls /kept | xargs");
    assert_eq!(seen, "d/fd/fd/fd/fl/through\nempty.tar plain text.tar.gz");
}

#[test]
#[ignore]
fn the_context_lacks_what_is_ignored_or_hidden() {
    let project = Project::new();
    project.host("mkdir -p logs/deep cache; touch logs/a logs/deep/keep cache/a src/a.o .env; ln -s cache/a link");
    project.write(
        ".dockerignore",
        "\u{feff}# Comment\r\nlogs\r\n!**/keep\r\n/cache/\r\n**/*.o\r\n*ocker*\r\n.docker*\r\n",
    );
    let dockerfile = "FROM base\nCOPY . /all";
    let list = "cd /all; find . | sort | xargs";
    let seen = project.look(&project.build(dockerfile, &["--hide", ".env"]).ok(), list);
    assert_eq!(seen, ". ./link ./logs ./logs/deep ./logs/deep/keep ./src ./src/calc.py");
    project.build("FROM base\nCOPY link /", &[]).exits(125).says("is not in the context");
    project.write("Dockerfile.dockerignore", "*\n!cache");
    assert_eq!(project.build_and_look(dockerfile, list), ". ./cache ./cache/a");
}
