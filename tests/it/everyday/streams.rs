//! /dev/stdin, /dev/stdout and /dev/stderr, whatever the caller connected.

use crate::world::{World, binary, text};

const ALIASES: &str = "cat /dev/stdin >/dev/stdout; echo err >/dev/stderr";

/// Runs a shell line in which `inside SCRIPT` is a sandbox, once for `run` and once for `qa`.
#[track_caller]
fn prints(line: &str, expected: &str) {
    for verb in ["run", "qa"] {
        let world = World::new();
        let inside = format!("'{}' {verb} -w app -- sh -ec \"$1\"", text(&binary()));
        let script = format!("cd ..; umask 077; inside() {{ {inside}; }}; {line}");
        assert_eq!(world.host(&script), expected, "{verb}");
    }
}

#[test]
fn the_aliases_reopen_pipes() {
    prints(&format!("echo in | inside '{ALIASES}' 2>&1 | grep -x -e in -e err"), "in\nerr");
}

#[test]
fn the_aliases_reopen_files_that_are_not_granted() {
    prints(&format!("echo in >i; inside '{ALIASES}' <i >o 2>e; cat o; grep -x err e"), "in\nerr");
}

#[test]
fn the_aliases_reopen_dev_null() {
    prints(&format!("inside '{ALIASES}' </dev/null >/dev/null 2>&1; echo $?"), "0");
}

#[test]
fn output_is_appended_in_order_to_a_shared_file() {
    let line = "echo 1 >o; inside 'echo 2; echo 3 >&2; echo 4' >>o 2>&1; grep -x . o";
    prints(line, "1\n2\n3\n4");
}

#[test]
fn process_substitution_works() {
    prints(r#"inside "bash -c 'cat <(echo sub)'""#, "sub");
}

#[test]
fn a_reader_that_leaves_ends_the_writer() {
    prints("inside yes | head -1", "y");
}

#[test]
fn much_binary_data_passes_through_whole() {
    prints("head -c 5000000 /dev/urandom >i; cat i | inside cat | cmp - i; echo $?", "0");
}
