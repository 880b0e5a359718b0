//! The host's agent CLI in an image that has neither it nor its runtime.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::fixture::busybox_image;
use crate::agents::model::{Model, Step};
use crate::agents::single::ask;
use crate::agents::world_with_clis;
use crate::images::layout::layer;
use crate::world::{DEVELOPER, Done, World};

/// Prints whatever of the host's runtime a command can find unasked.
const LEAKS: &str = "command -v node ld; env | grep ^LD_; ls /lib /lib64 2>/dev/null";

const CODEX: [&str; 4] = ["agent", "codex", "--base-url", "http://127.0.0.1:1"];

/// A stand-in for Codex, whose final message says how it was started and what it could load.
const STAND_IN: &str = r#"
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
const char *word(void);
int main(int count, char **words) {
    if (count > 1) execl("/proc/self/exe", "again", NULL);
    struct addrinfo *found;
    printf("{\"type\":\"item.completed\",\"item\":{\"type\":\"agent_message\",\"text\":\"%s %s %d %d %d\"}}\n",
           words[0], word(), dlopen("libm.so.6", RTLD_NOW) != NULL,
           getaddrinfo("localhost", NULL, NULL, &found) == 0, getenv("LD_LIBRARY_PATH") != NULL);
    puts("{\"type\":\"turn.completed\",\"usage\":{}}");
}
"#;

/// Builds the stand-in in `../host/bin`, with a library beside it that holds `word`.
fn install_stand_in(world: &mut World, word: &str) {
    world.write("../host/bin/main.c", STAND_IN);
    world.write("../host/lib/word.c", format!("const char *word(void) {{ return \"{word}\"; }}"));
    world.host(
        "cd ../host; cc -shared -fPIC -o lib/libword.so lib/word.c
         cc -o bin/codex bin/main.c -Llib -lword -ldl -Wl,-rpath,$PWD/lib",
    );
    world.set_env("PATH", format!("{}/host/bin:/usr/bin:/bin", world.root.display()));
}

fn call_codex(world: &World, image: &str, flags: &[&str]) -> Done {
    world.cli(&[&CODEX[..], &["--prompt", "Hello.", "--image", image], flags].concat())
}

fn copies(world: &World) -> usize {
    world.host("find ../store/caches -name libword.so").lines().count()
}

/// On a machine whose HOME has files that would break each CLI if it read them.
fn solves_a_task_in_busybox(cli: &str) {
    let world = world_with_clis();
    let planted = ["root/.claude.json", "root/.codex/config.toml", "root/.pi/agent/models.json"];
    let image = busybox_image(&world, &[layer(&planted)]);
    let script = format!(
        "{{ {LEAKS}; readlink /bin/cat; find ~ -type f | sort; }} > note; echo is-$((6*7))"
    );
    let model = Model::start(move |_| vec![Step::Shell(script.clone()), Step::Say("Done.".into())]);
    assert_eq!(ask(&world, cli, &model, &["--image", &image, "--writable-root"]).ok(), "Done.");
    assert!(model.heard(DEVELOPER).contains("is-42"));
    assert_eq!(world.read("note"), format!("busybox\n/{}\n", planted.join("\n/")));
}

mod needs_busybox {
    use super::*;

    #[test]
    #[ignore]
    fn a_binary_brings_its_libraries_and_can_start_itself_again() {
        let mut world = World::new();
        let odd = layer(&["etc/ld.so.preload", "odd/", "odd/libword.so"]);
        let image = busybox_image(&world, &[odd]);
        install_stand_in(&mut world, "first");
        assert_eq!(call_codex(&world, &image, &[]).ok(), "again first 1 1 0");
        let attached = world.cli(&[&CODEX[..], &["--image", &image, "--", "exec"]].concat());
        assert!(attached.ok().contains("again") && !attached.stderr.contains("preload"));
        let misleading = ["--writable-root", "--env", "LD_LIBRARY_PATH=/odd"];
        assert_eq!(call_codex(&world, &image, &misleading).ok(), "again first 1 1 1");

        install_stand_in(&mut world, "second");
        assert_eq!(call_codex(&world, &image, &[]).ok(), "again second 1 1 0");
        world.cli(&["gc"]).ok();
        assert_eq!(copies(&world), 1);

        fs::remove_file(world.root.join("host/lib/libword.so")).unwrap();
        call_codex(&world, &image, &[]).exits(125).says("needs libword.so");
        fs::remove_file(world.root.join("host/bin/codex")).unwrap();
        world.cli(&["gc"]).ok();
        assert_eq!(copies(&world), 0);
    }

    #[test]
    #[ignore]
    fn an_images_own_cli_comes_first_and_what_is_lacking_is_named() {
        let mut world = World::new();
        install_stand_in(&mut world, "host");
        let own = busybox_image(&world, &[layer(&["bin/codex -> false"])]);
        call_codex(&world, &own, &[]).exits(125).says("applet not found");

        let without_shell = busybox_image(&world, &[layer(&["bin/.wh.sh"])]);
        call_codex(&world, &without_shell, &[]).exits(125).says("the image has no shell");

        let plain = busybox_image(&world, &[]);
        let shim = world.write("../host/bin/node", "#!/bin/sh\n");
        fs::set_permissions(shim, PermissionsExt::from_mode(0o755)).unwrap();
        world.write("../host/bin/codex", "#!/usr/bin/env node\n");
        call_codex(&world, &plain, &[]).exits(125).says("version manager");

        world.set_env("PATH", world.root.join("nowhere"));
        call_codex(&world, &plain, &[]).exits(125).says("neither the image nor the host has codex");
    }

    mod needs_agents {
        use super::*;

        #[test]
        #[ignore]
        fn pi_and_its_node_solve_a_task_in_an_image_with_no_libc() {
            solves_a_task_in_busybox("pi");
        }

        /// Each copies a large program, so they run once.
        mod needs_root {
            use super::*;

            #[test]
            #[ignore]
            fn claude_code_solves_a_task_on_a_machine_with_no_bash() {
                solves_a_task_in_busybox("claude");
            }

            #[test]
            #[ignore]
            fn codex_solves_a_task_on_a_machine() {
                solves_a_task_in_busybox("codex");
            }
        }
    }
}
