//! `cargo xtask servers`: the gateway against llama.cpp and LiteLLM's proxy.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo;
use crate::isolate::User;
use crate::needs::{Need, tools_dir};

pub(crate) fn run() -> Result<()> {
    let need = Need::provide("servers")?;
    ensure!(need.is_met(&User::Caller)?, "this needs micromamba, curl and Python's venv");
    let coldroom = cargo::build(&["build"])?.coldroom;
    let tools = tools_dir()?.join("servers");
    let python = tools.join("venv/bin/python");
    let scripts = cargo::checkout().join("xtask/servers");

    let directory = tempfile::tempdir()?;
    let model = directory.path().join("model.gguf");
    let mut convert = Command::new(&python);
    crate::run(convert.arg(scripts.join("to_gguf.py")).arg(tools.join("model")).arg(&model))?;
    // With only loopback, neither server can call out.
    let mut compare = User::Caller.command(&python)?;
    crate::run(compare.arg(scripts.join("compare.py")).args([coldroom, tools, model]))
}
