//! Follows a command to the files that it needs to start, in a sandbox that is not running.
//!
//! Where it cannot be sure what a command does, it finds no obstacle.

use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::obstacle::Obstacle;
use crate::host_path::Folder;
use crate::policy::{Blueprint, Kind};

/// A script can name itself as its interpreter.
const DEEPEST: usize = 6;
/// As much of a first line as the kernel reads.
const FIRST_LINE: u64 = 256;
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ksh"];

#[derive(Default)]
pub(in crate::harness) struct Startup {
    pub(in crate::harness) obstacle: Option<Obstacle>,
    /// Directories that the agent's modules are loaded from.
    pub(super) module_roots: Vec<PathBuf>,
    /// For `python -m`: the words before that flag, and the top-level module.
    pub(super) python_module: Option<(Vec<String>, String)>,
}

struct Tracer<'a> {
    blueprint: &'a Blueprint,
    startup: Startup,
    depth: usize,
}

impl Startup {
    pub(in crate::harness) fn trace(blueprint: &Blueprint, argv: &[OsString]) -> Self {
        let mut tracer = Tracer { blueprint, startup: Self::default(), depth: 0 };
        tracer.startup.module_roots = tracer.directories_in("PYTHONPATH");
        let words: Option<Vec<&str>> = argv.iter().map(|word| word.to_str()).collect();
        let obstacle = tracer.command(&words.unwrap_or_default()).err();
        Self { obstacle, ..tracer.startup }
    }
}

impl Tracer<'_> {
    fn command(&mut self, words: &[&str]) -> Result<(), Obstacle> {
        self.depth += 1;
        let [name, arguments @ ..] = words else { return Ok(()) };
        if self.depth > DEEPEST {
            return Ok(());
        }
        let program = self.find(name)?;
        if let Some(file) = self.file(&program)? {
            if file.symlink_metadata().is_ok_and(|it| !it.is_file() || !is_executable(&it)) {
                return Err(Obstacle::NotExecutable(program));
            }
            if let Some(line) = interpreter_line(&file) {
                self.note_script(&program);
                let words = line.split([' ', '\t']).filter(|word| !word.is_empty());
                self.command(&Vec::from_iter(words))?;
            }
        }
        let name = name.rsplit('/').next().unwrap_or(name);
        match name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "env" => self.after_env(arguments),
            "python" | "pypy" => self.python(words),
            "node" | "nodejs" => self.node(arguments),
            "ruby" | "perl" | "php" | "lua" => self.script(arguments),
            "java" => self.script(arguments.strip_prefix(&["-jar"]).unwrap_or_default()),
            shell if SHELLS.contains(&shell) => self.shell(arguments),
            _ => Ok(()),
        }
    }

    fn after_env(&mut self, arguments: &[&str]) -> Result<(), Obstacle> {
        match arguments {
            ["-S", rest @ ..] => self.after_env(rest),
            [first, ..] if first.starts_with('-') || first.contains("PATH=") => Ok(()),
            [first, ..] if first.contains([' ', '$', '"', '\'']) => Ok(()),
            [first, rest @ ..] if first.contains('=') => self.after_env(rest),
            _ => self.command(arguments),
        }
    }

    fn shell(&mut self, arguments: &[&str]) -> Result<(), Obstacle> {
        let Some(flags) = arguments.first().and_then(|first| first.strip_prefix('-')) else {
            // bash also looks for a script on PATH.
            let is_on_path = |name: &&str| !name.contains('/') && self.find(name).is_ok();
            return if arguments.first().is_some_and(is_on_path) {
                Ok(())
            } else {
                self.script(arguments)
            };
        };
        if !flags.chars().all(|flag| "ceux".contains(flag)) {
            return Ok(());
        }
        if !flags.contains('c') {
            return self.shell(&arguments[1..]);
        }
        let line = arguments.get(1).unwrap_or(&"");
        let is_plain = line.chars().all(|c| c.is_alphanumeric() || " /._-".contains(c));
        match Vec::from_iter(line.split_whitespace()).as_slice() {
            _ if !is_plain => Ok(()),
            ["exec", rest @ ..] if rest.first().is_some_and(|it| !it.starts_with('-')) => {
                self.command(rest)
            }
            // Any other bare name may be the shell's own.
            words @ [first, ..] if first.contains('/') || self.find(first).is_ok() => {
                self.command(words)
            }
            _ => Ok(()),
        }
    }

    fn python(&mut self, words: &[&str]) -> Result<(), Obstacle> {
        let is_flag = |word: &&&str| {
            let letters = word.strip_prefix('-').filter(|letters| !letters.is_empty());
            letters.is_some_and(|letters| letters.chars().all(|c| "bBOPqsSu".contains(c)))
        };
        let (start, rest) = words.split_at(1 + words[1..].iter().take_while(is_flag).count());
        let ["-m", module, ..] = rest else { return self.script(rest) };
        let top = module.split('.').next().unwrap_or(module);
        self.startup.python_module =
            Some((start.iter().map(|&it| it.into()).collect(), top.into()));
        let mut roots = self.directories_in("PYTHONPATH");
        roots.push(self.blueprint.folder.clone());
        let files = ["/__init__.py", "/__main__.py", ".py"].map(|end| format!("{top}{end}"));
        let places =
            Vec::from_iter(roots.iter().flat_map(|root| files.iter().map(|it| root.join(it))));
        if places.iter().any(|place| self.file(place).is_ok()) {
            return Ok(());
        }
        places
            .into_iter()
            .find(|place| place.exists())
            .map_or(Ok(()), |it| Err(Obstacle::Unseen(it)))
    }

    fn node(&mut self, arguments: &[&str]) -> Result<(), Obstacle> {
        let with_extension = |name: &&str| self.blueprint.folder.join(format!("{name}.js"));
        match arguments.first().map(with_extension) {
            Some(script) if self.file(&script).is_ok() => Ok(()),
            _ => self.script(arguments),
        }
    }

    /// An interpreter's arguments, of which the first is its script unless it is an option.
    fn script(&mut self, arguments: &[&str]) -> Result<(), Obstacle> {
        let Some(name) = arguments.first().filter(|name| !name.starts_with(['-', '+'])) else {
            return Ok(());
        };
        let script = self.blueprint.folder.join(name);
        let status = self.file(&script)?.and_then(|file| file.symlink_metadata().ok());
        if status.is_some_and(|status| status.mode() & 0o444 == 0) {
            return Err(Obstacle::NotReadable(script));
        }
        self.note_script(&script);
        Ok(())
    }

    fn note_script(&mut self, script: &Path) {
        let Ok(script) = self.blueprint.mounts.resolve(script) else { return };
        let roots = &mut self.startup.module_roots;
        roots.extend(script.real.parent().map(Path::to_owned));
        roots.extend(script.real.ancestors().skip(1).map(|above| above.join("node_modules")));
    }

    /// The path that a program's name stands for.
    fn find(&self, name: &str) -> Result<PathBuf, Obstacle> {
        if name.contains('/') {
            return Ok(self.blueprint.folder.join(name).components().collect());
        }
        let places = Vec::from_iter(self.directories_in("PATH").iter().map(|it| it.join(name)));
        let is_program =
            |file: &Path| file.metadata().is_ok_and(|it| it.is_file() && is_executable(&it));
        let runs =
            |place: &&PathBuf| self.file(place).is_ok_and(|it| it.is_none_or(|it| is_program(&it)));
        let mut seen = places.iter().filter(|place| self.file(place).is_ok());
        let on_host =
            || places.iter().find(|place| self.blueprint.image.is_none() && is_program(place));
        let found = places.iter().find(runs).or_else(on_host).or_else(|| seen.next());
        found.cloned().ok_or_else(|| Obstacle::NotOnPath(name.into()))
    }

    /// The host's file behind a path. `None` for one that the sandbox makes itself.
    fn file(&self, path: &Path) -> Result<Option<PathBuf>, Obstacle> {
        let mounts = &self.blueprint.mounts;
        let Ok(resolved) = mounts.resolve(path) else { return Ok(None) };
        let is_kernels = |path: &Path| path.starts_with("/proc") || path.starts_with("/dev");
        if is_kernels(path) || is_kernels(&resolved.real) {
            return Ok(None);
        }
        if !resolved.exists || mounts.deciding(&resolved.real).kind == Kind::Hidden {
            return Err(Obstacle::Unseen(path.to_owned()));
        }
        Ok(mounts.file_behind(&resolved.real))
    }

    fn directories_in(&self, variable: &str) -> Vec<PathBuf> {
        let value = self.blueprint.env.get(OsStr::new(variable));
        let directories = value.into_iter().flat_map(std::env::split_paths);
        directories.map(|directory| self.blueprint.folder.join(directory)).collect()
    }
}

pub(super) fn is_executable(status: &Metadata) -> bool {
    status.mode() & 0o111 != 0
}

/// What follows `#!`.
pub(in crate::harness) fn interpreter_line(file: &Path) -> Option<String> {
    let file = Folder::open(file.parent()?).ok()?.read(file.file_name()?.as_ref()).ok()?;
    let mut head = Vec::new();
    file.take(FIRST_LINE).read_to_end(&mut head).ok()?;
    let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    String::from_utf8(line.into()).ok()
}
