//! `cargo xtask programs`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cargo;

/// What docs/timeline.md allows one sandbox's programs, with room for the rest.
const BOUND: u64 = 25 << 20;

/// The cheapest program there is. It has no libc.
const NOTHING: &str = r#"void _start() {
#ifdef __x86_64__
    __asm__("mov $231, %eax; xor %edi, %edi; syscall");
#else
    __asm__("mov x8, 94; mov x0, 0; svc 0");
#endif
}"#;

/// Waits for a line after each tenth of its programs. At the end it tries a write that is denied.
const STARTER: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int count, char **words) {
    for (int tenth = 0; tenth < 10; tenth++) {
        for (long left = atol(words[1]) / 10; left--; wait(0))
            if (!vfork()) execl("nothing", "nothing", NULL), _exit(1);
        puts(""), fflush(stdout), getchar();
    }
    return !mkdir("/usr/last", 0);
}"#;

/// Trace a million programs in one run, and check its memory and its record
#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long, default_value_t = 1_000_000)]
    count: u64,
    /// Try this binary, and build nothing
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let binary = match &args.binary {
        Some(binary) => binary.canonicalize()?,
        None => cargo::build(&["build", "--release"])?.coldroom,
    };
    let dir = tempfile::tempdir()?;
    let workspace = dir.path().join("app");
    fs::create_dir(&workspace)?;
    for (name, source, flag) in [("nothing", NOTHING, "-nostdlib"), ("starter", STARTER, "-O")] {
        fs::write(workspace.join("main.c"), source)?;
        let flags = ["-static", flag, "-o", name, "main.c"];
        crate::run(Command::new("cc").args(flags).current_dir(&workspace))?;
    }
    let coldroom = |words: &[&str]| {
        let mut command = Command::new(&binary);
        command.args(words).current_dir(&workspace).env("COLDROOM_STORE", dir.path().join("store"));
        command
    };

    let count = args.count / 10 * 10;
    let mut command = coldroom(&["run", "--trace", "--", "./starter", &count.to_string()]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut peaks: Vec<u64> = Vec::new();
    for _ in BufReader::new(child.stdout.take().context("no pipe")?).lines() {
        peaks.push(crate::bench::peak_memory(&child)?);
        child.stdin.as_mut().context("no pipe")?.write_all(b"\n")?;
    }
    ensure!(child.wait()?.success() && peaks.len() == 10, "the run failed");
    crate::run(&mut coldroom(&["verify", "last"]))?;

    let run: Value = crate::read(&mut coldroom(&["audit", "--json"]))?.parse()?;
    let path = PathBuf::from(run["dir"].as_str().context("no run")?).join("timeline.jsonl");
    let text = fs::read_to_string(path)?;
    let lines = text.lines().map(str::parse).collect::<Result<Vec<Value>, _>>()?;
    let all = |event: &'static str| lines.iter().filter(move |line| line["event"] == event);
    let kept = all("exec").count() as u64;
    let dropped: u64 = all("dropped").filter_map(|line| line["count"].as_u64()).sum();
    println!("peak memory after each tenth, in kB: {peaks:?}");
    println!("{kept} programs recorded in {} bytes, and {dropped} counted", text.len());
    ensure!(kept + dropped == count + 1, "not every program was counted");
    ensure!(all("violation").count() == 1, "the last violation is not on record");
    ensure!(text.len() as u64 <= BOUND, "the timeline is past its bound");
    ensure!(peaks[9] <= peaks[0] * 11 / 10, "the memory grew");
    Ok(())
}
