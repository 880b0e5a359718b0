//! The files of a project that a user's tools act on without being asked to.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::sync::LazyLock;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tool {
    Git,
    Shell,
    Editor,
    PackageManager,
    AgentCli,
}

impl Tool {
    pub(super) fn occasion(self) -> &'static str {
        match self {
            Self::Git => "when you commit or push",
            Self::Shell => "when your shell enters the folder",
            Self::Editor => "when your editor opens the project",
            Self::PackageManager => "when you install packages",
            Self::AgentCli => "when you start an agent CLI there",
        }
    }
}

/// What in a file decides what runs.
#[derive(Debug, Clone, Copy)]
pub(super) enum Part {
    /// All of it. It is a program, and the files that it names are not followed.
    Program,
    /// All of it, and the project's scripts that it names.
    Commands,
    /// These JSON pointers, and the project's scripts that they name.
    Keys(&'static [&'static str]),
}

pub(super) struct Rule {
    pub(super) tool: Tool,
    pub(super) part: Part,
    /// Files or folders, in any directory of the workspace, with spaces between them.
    paths: &'static str,
}

const NPM_INSTALL: &[&str] = &[
    "/scripts/preinstall",
    "/scripts/install",
    "/scripts/postinstall",
    "/scripts/preprepare",
    "/scripts/prepare",
    "/scripts/postprepare",
    "/scripts/prepublish",
    "/scripts/dependencies",
    "/scripts/pnpm:devPreinstall",
];

const RULES: &[Rule] = &[
    Rule {
        tool: Tool::Git,
        part: Part::Commands,
        paths: ".husky .huskyrc .huskyrc.js .huskyrc.json .pre-commit-config.yaml \
                .pre-commit-config.yml prek.toml .overcommit.yml .git-hooks .githooks \
                .lefthook .lefthook-local lefthook.yml lefthook.yaml lefthook.toml lefthook.json \
                .lefthook.yml .lefthook.yaml lefthook-local.yml .simple-git-hooks.json \
                .lintstagedrc .lintstagedrc.json .lintstagedrc.yaml .lintstagedrc.yml \
                .lintstagedrc.js .lintstagedrc.cjs .lintstagedrc.mjs \
                lint-staged.config.js lint-staged.config.cjs lint-staged.config.mjs",
    },
    Rule {
        tool: Tool::Git,
        part: Part::Keys(&["/husky", "/lint-staged", "/simple-git-hooks"]),
        paths: "package.json",
    },
    Rule {
        tool: Tool::Shell,
        part: Part::Commands,
        paths: ".envrc .envrc.local mise.toml .mise.toml mise.local.toml .mise.local.toml .rvmrc",
    },
    Rule {
        tool: Tool::Editor,
        part: Part::Commands,
        paths: ".vscode/tasks.json .vscode/settings.json .vscode/launch.json .vscode/mcp.json \
                .zed/tasks.json .zed/settings.json .idea/startup.xml .idea/watcherTasks.xml \
                .idea/runConfigurations .devcontainer .devcontainer.json \
                .nvim.lua .nvimrc .exrc .dir-locals.el",
    },
    Rule {
        tool: Tool::Editor,
        part: Part::Program,
        paths: "build.rs .cargo/config.toml .cargo/config",
    },
    Rule { tool: Tool::PackageManager, part: Part::Keys(NPM_INSTALL), paths: "package.json" },
    Rule { tool: Tool::PackageManager, part: Part::Keys(&["/scripts"]), paths: "composer.json" },
    Rule {
        tool: Tool::PackageManager,
        part: Part::Commands,
        paths: ".npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs",
    },
    Rule { tool: Tool::PackageManager, part: Part::Program, paths: "setup.py binding.gyp" },
    Rule {
        tool: Tool::AgentCli,
        part: Part::Commands,
        paths: ".claude/settings.json .claude/settings.local.json .claude/hooks .mcp.json \
                .codex/config.toml .codex/hooks.json .codex/rules \
                .gemini/settings.json .gemini/.env .gemini/hooks opencode.json opencode.jsonc \
                .opencode/opencode.json .opencode/opencode.jsonc .pi/settings.json \
                .cursor/mcp.json .cursor/hooks.json",
    },
    Rule {
        tool: Tool::AgentCli,
        part: Part::Program,
        paths: ".claude/commands .claude/skills .claude/agents .agents/skills \
                .gemini/commands .gemini/extensions .opencode/plugin .opencode/plugins \
                .opencode/tool .opencode/tools .pi/extensions",
    },
];

fn all() -> impl Iterator<Item = (&'static Rule, &'static str)> {
    RULES.iter().flat_map(|rule| rule.paths.split(' ').map(move |path| (rule, path)))
}

fn first_name(path: &str) -> &OsStr {
    path.split_once('/').map_or(path, |(first, _)| first).as_ref()
}

/// Whether some known path starts with this name. The walk asks this of every entry.
pub(in crate::policy::guards) fn is_first_name(name: &OsStr) -> bool {
    static NAMES: LazyLock<BTreeSet<&OsStr>> =
        LazyLock::new(|| all().map(|(_, path)| first_name(path)).collect());
    NAMES.contains(name)
}

pub(super) fn starting_with(name: &OsStr) -> impl Iterator<Item = (&'static Rule, &'static str)> {
    all().filter(move |(_, path)| first_name(path) == name)
}

/// Whether a folder holds installed packages, whose own settings no tool acts on.
pub(in crate::policy::guards) fn holds_packages(name: &OsStr) -> bool {
    ["node_modules", "site-packages", "vendor"].iter().any(|known| name == *known)
}
