//! Reads a CLI's files on the host, and decides which paths may be followed to find them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::credentials::{self, is_credential_file, is_credential_folder};
use super::layout::Layout;
use super::omissions::Omissions;
use super::scrub::Scrubber;
use super::settings::{Keys, Settings};
use crate::harness::Agent;
use crate::host_path::Folder;
use crate::policy::guarded::{GuardedPaths, Symlinks};
use crate::policy::host::{Host, ResolvedPath, overlap};
use crate::policy::secrets::Values;
use crate::policy::{Blueprint, HOME, Mount, Policy, Scope};
use crate::store::Store;
use crate::text::printable;
use crate::{Error, Result};

/// `.claude.json` grows with every project.
const LARGEST_SETTINGS: u64 = 64 << 20;
/// The host's own state, and the kernel's.
const SYSTEM: [&str; 5] = ["/proc", "/sys", "/etc", "/run/secrets", "/run/user"];
const DOCUMENTS: [&str; 6] = ["md", "markdown", "mdc", "mdx", "rst", "txt"];
/// Where the CLIs keep their logins and histories, in HOME.
const CLI_FOLDERS: [&str; 5] = [".claude", ".codex", ".gemini", ".pi/agent", ".config/opencode"];

/// Whose setup is wanted, and for which sandbox.
#[derive(Clone, Copy)]
pub(in crate::harness) struct Request<'a> {
    pub(in crate::harness) agent: &'a Agent,
    /// A real path.
    pub(in crate::harness) workspace: &'a Path,
    pub(in crate::harness) policy: &'a Policy,
}

/// How much of each limit has been used.
#[derive(Default)]
pub(super) struct Spent {
    pub(super) bytes: usize,
    pub(super) mounts: usize,
    pub(super) scanned: usize,
}

pub(super) struct Gatherer<'a> {
    pub(super) request: Request<'a>,
    pub(super) cli: &'static Layout,
    pub(super) host: Host,
    /// The CLI's own folder.
    pub(super) root: Place,
    pub(super) hidden: GuardedPaths,
    scope: Scope,
    /// The real paths that were followed, and that the sandbox can write.
    writable: RefCell<BTreeSet<PathBuf>>,
    pub(super) mounts: BTreeMap<PathBuf, Mount>,
    /// The paths inside that have been seen to, which ends a circle of imports.
    pub(super) claimed: BTreeSet<PathBuf>,
    /// The parts that are also found at their host path, which settings and scripts may spell out.
    pub(super) aliased: Vec<Place>,
    /// The paths inside that were filled from elsewhere than the same path on the host.
    pub(super) replaced: BTreeSet<PathBuf>,
    /// Whether the user has turned on a plugin.
    pub(super) uses_plugins: bool,
    pub(super) spent: Spent,
    pub(super) import_depth: usize,
    pub(super) settings: Vec<Settings>,
    pub(super) variables: Vec<(&'static str, String)>,
    pub(super) omissions: Omissions,
    pub(super) secrets: Values,
    /// The refusal for the first file that holds a secret's value.
    pub(super) exposure: Option<Error>,
}

/// A path on the host as it is spelled, and where the CLI looks for the same inside.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) host: PathBuf,
    pub(super) inside: PathBuf,
}

/// Why a path does not come along.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Refusal {
    Missing,
    Hidden,
    Unreadable,
    Credential,
    Planted,
    NoDocument,
    TooLarge,
}

impl Place {
    pub(super) fn join(&self, name: impl AsRef<Path>) -> Self {
        Self { host: self.host.join(&name), inside: self.inside.join(&name) }
    }

    /// Those of this folder's entries, in order.
    pub(super) fn names_ending(&self, ending: &str) -> Vec<String> {
        let entries = std::fs::read_dir(&self.host).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut names = Vec::from_iter(names.filter(|name| name.ends_with(ending)));
        names.sort();
        names
    }
}

impl Refusal {
    fn words(self) -> &'static str {
        match self {
            Self::Missing => "it leads nowhere",
            Self::Hidden => "hidden",
            Self::Unreadable => "it cannot be read",
            Self::Credential => "it may hold a credential",
            Self::Planted => "a sandbox could have chosen where it leads",
            Self::NoDocument => "only text documents are imported",
            Self::TooLarge => "over the size limit",
        }
    }
}

impl<'a> Gatherer<'a> {
    pub(super) fn new(request: Request<'a>, cli: &'static Layout) -> Result<Self> {
        let Request { agent, workspace, policy } = request;
        let host = Host::current();
        let stores = Vec::from_iter(Store::default_dir().ok());
        let mut scope = Scope::new(workspace, &stores, policy)?;
        scope.writable.extend(agent.writable.iter().flat_map(|path| path.canonicalize()));
        let workdir = policy.workdir.as_deref();
        let inside = Path::new(HOME).join(cli.folder);
        let mut gatherer = Self {
            request,
            cli,
            secrets: Values::of(policy, &host),
            exposure: None,
            host,
            root: Place { host: PathBuf::new(), inside },
            hidden: GuardedPaths::new(&policy.hide, workspace, workdir, Symlinks::Follow),
            scope,
            writable: RefCell::default(),
            mounts: BTreeMap::new(),
            claimed: BTreeSet::new(),
            aliased: Vec::new(),
            replaced: BTreeSet::new(),
            uses_plugins: false,
            spent: Spent::default(),
            import_depth: 0,
            settings: Vec::new(),
            variables: Vec::new(),
            omissions: Omissions::default(),
        };
        let (variable, beneath) = cli.moved_by;
        let moved = gatherer.named_by(variable).map(|folder| folder.join(beneath));
        let usual = || gatherer.in_home(cli.folder).host;
        gatherer.root.host = moved.unwrap_or_else(usual).components().collect();
        Ok(gatherer)
    }

    /// The same path in the user's HOME and in the sandbox's.
    pub(super) fn in_home(&self, path: impl AsRef<Path>) -> Place {
        let home = std::env::home_dir().filter(|home| home.is_absolute());
        let home = home.unwrap_or_else(|| "/nonexistent".into());
        Place { host: home, inside: HOME.into() }.join(path)
    }

    /// The path in one of the user's variables.
    pub(super) fn named_by(&self, variable: &str) -> Option<PathBuf> {
        let path = Path::new(self.host.var(variable)?);
        match path.strip_prefix("~") {
            Ok(rest) => Some(self.in_home(rest).host),
            Err(_) => std::path::absolute(path).ok(),
        }
    }

    /// The real path of something that the CLI itself would look for, whatever links lead there.
    pub(super) fn follow(&self, path: &Path) -> Result<PathBuf, Refusal> {
        let resolved = ResolvedPath::of(path).map_err(|_| Refusal::Unreadable)?;
        let real = resolved.real;
        let links = || resolved.links.iter().map(|(link, _)| link);
        let is_private = if real.is_dir() { is_credential_folder } else { is_credential_file };
        if !resolved.exists {
            Err(Refusal::Missing)
        } else if self.hidden.covers(&real) || links().any(|link| self.hidden.covers(link)) {
            Err(Refusal::Hidden)
        } else if links().any(|link| self.leaves_writable(link, &real)) {
            Err(Refusal::Planted)
        } else if is_private(&real) && real.file_name() != path.file_name()
            || real.ancestors().skip(1).any(is_credential_folder)
            || SYSTEM.iter().any(|folder| real.starts_with(folder))
            || self.scope.store_at(&real).is_some()
            || self.host.home_is_in(&real)
        {
            Err(Refusal::Credential)
        } else {
            if self.scope.writable.iter().any(|top| real.starts_with(top)) {
                self.writable.borrow_mut().insert(real.clone());
            }
            Ok(real)
        }
    }

    /// Notes the originals that lie where the agent writes, as in a dotfiles repository.
    pub(super) fn note_writable(&mut self) {
        let Request { workspace, policy, .. } = self.request;
        let workdir = policy.workdir.as_deref();
        let protected = GuardedPaths::new(&policy.protect, workspace, workdir, Symlinks::Follow);
        let paths = self.writable.take();
        let is_top = |path: &&PathBuf| !path.ancestors().skip(1).any(|it| paths.contains(it));
        for path in paths.iter().filter(is_top).filter(|path| !protected.covers(path)) {
            self.omissions.writable(self.shown(path));
        }
    }

    /// Like [`Self::follow`], for what comes along as it is. A link may lead to a document or into
    /// a dotfiles repository, but not to what other programs keep in HOME.
    pub(super) fn admit(&self, path: &Path) -> Result<PathBuf, Refusal> {
        let real = self.follow(path)?;
        let is_private = if real.is_dir() {
            is_credential_folder(&real) || self.cli_folders().any(|it| it.starts_with(&real))
        } else {
            let is_settings = self.settings.iter().any(|settings| settings.source == real);
            is_credential_file(&real) || is_settings
        };
        if is_private || self.is_state(path, &real) { Err(Refusal::Credential) } else { Ok(real) }
    }

    /// Like [`Self::admit`], for a path that the file `by` names.
    pub(super) fn admit_named(&self, path: &Path, by: &Path) -> Result<PathBuf, Refusal> {
        let real = self.admit(path)?;
        let is_own = path.starts_with(&self.root.host) && path.iter().all(|part| part != "..");
        if !is_own && self.leaves_writable(by, &real) { Err(Refusal::Planted) } else { Ok(real) }
    }

    fn leaves_writable(&self, from: &Path, to: &Path) -> bool {
        self.scope.writable.iter().any(|top| from.starts_with(top) && !to.starts_with(top))
    }

    fn cli_folders(&self) -> impl Iterator<Item = PathBuf> {
        let usual = CLI_FOLDERS.iter().map(|folder| self.in_home(folder).host);
        usual.chain([self.root.host.clone()]).flat_map(|folder| folder.canonicalize())
    }

    /// Whether `path` has led to `real` among the data of some program, where any file may be private.
    fn is_state(&self, path: &Path, real: &Path) -> bool {
        let is_part = |part: &Place| {
            let top = part.host.parent().and_then(|parent| parent.canonicalize().ok());
            top.zip(part.host.file_name())
                .is_some_and(|(top, name)| real.starts_with(top.join(name)))
        };
        let is_for_agents = |folder: &Path| {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            let kinds =
                ["agents", "commands", "extensions", "hooks", "plugins", "prompts", "skills"];
            kinds.contains(&name.as_ref()) || folder.join("SKILL.md").is_file()
        };
        let is_dotfiles = |folder: &Path| {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            name.contains("dotfiles") || folder.join(".git").exists()
        };
        let is_markdown = real.is_file() && is_document(real) && !has_extension(real, &["txt"]);
        if is_markdown || is_script(real) || self.aliased.iter().any(is_part) {
            return false;
        }
        // A link that changes the kind of a file is no link into a dotfiles repository.
        if real.is_file() && real.extension() != path.extension() && !is_document(real) {
            return true;
        }
        let beneath = |top: &Path| real.ancestors().take_while(|it| *it != top).collect::<Vec<_>>();
        if let Some(top) = self.cli_folders().find(|folder| real.starts_with(folder)) {
            return !is_document(real) && !beneath(&top).into_iter().any(is_for_agents);
        }
        let Some(home) = self.host.home.as_ref().filter(|home| real.starts_with(home)) else {
            return false;
        };
        let folders = beneath(home);
        let top = folders.last().and_then(|top| top.file_name()).unwrap_or_default();
        top.as_encoded_bytes().starts_with(b".")
            && !folders.iter().any(|folder| is_dotfiles(folder) || is_for_agents(folder))
    }

    /// Notes a path that does not come along. What the user lacks or hid needs no word.
    pub(super) fn refuse(&mut self, path: &Path, why: Refusal) {
        let is_absent = why == Refusal::Missing && !path.is_symlink();
        if !is_absent && why != Refusal::Hidden {
            self.omissions.leave_out(format!("{} ({})", self.shown(path), why.words()));
        }
    }

    /// A host path as short as the user would write it.
    pub(super) fn shown(&self, path: &Path) -> String {
        let mut homes = [Some(self.in_home("").host), self.host.home.clone()].into_iter().flatten();
        match homes.find_map(|home| path.strip_prefix(home).ok()) {
            Some(rest) => format!("~/{}", rest.display()),
            None => path.display().to_string(),
        }
    }

    /// Notes the files of credentials that the user has, which are never read.
    pub(super) fn never(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths.into_iter().filter(|path| path.exists()) {
            self.omissions.leave_out(self.shown(&path));
        }
    }

    /// Notes the user's login, unless the agent is to use it.
    pub(super) fn never_login(&mut self, file: PathBuf) {
        if !self.request.agent.logs_in() {
            self.never([file]);
        }
    }

    /// A file of settings, whole. One that cannot be used is an error, since it may deny something.
    pub(super) fn read_settings(&self, place: &Place) -> Result<Option<Settings>> {
        let broken = |cause: &str| broken(&place.host, cause);
        let real = match self.follow(&place.host) {
            Ok(real) => real,
            Err(why) => return self.require(&place.host, why).map(|()| None),
        };
        let bytes = read(&real, LARGEST_SETTINGS).map_err(|cause| broken(&cause.to_string()))?;
        let text = String::from_utf8(bytes).map_err(|_| broken("it is not UTF-8 text"))?;
        Settings::parse(&real, place.inside.clone(), &text).map(Some).map_err(|it| broken(&it))
    }

    /// Fails for settings that the user has and has not hidden, and that cannot come along.
    pub(super) fn require(&self, path: &Path, why: Refusal) -> Result<()> {
        let is_wanted = why != Refusal::Hidden && path.symlink_metadata().is_ok();
        if is_wanted { Err(broken(path, why.words())) } else { Ok(()) }
    }

    /// A file of settings, with only the keys that come along.
    pub(super) fn select(&mut self, place: &Place, keys: &Keys) -> Result<Option<Settings>> {
        let Some(mut settings) = self.read_settings(place)? else { return Ok(None) };
        for key in settings.select(keys) {
            self.omissions.leave_out(key);
        }
        Ok(Some(settings))
    }

    /// Has these settings written inside. A server of Coldroom's replaces one of the same name.
    pub(super) fn keep(&mut self, mut settings: Settings) {
        if let Some(servers) = settings.table(self.cli.servers) {
            servers.retain(|name, _| !self.request.agent.mcp.contains_key(name));
        }
        self.settings.push(settings);
    }

    /// The settings that will be written at a path inside, which may be empty so far.
    pub(super) fn settings_at(&mut self, inside: PathBuf) -> &mut Value {
        let found = self.settings.iter().position(|settings| settings.inside == inside);
        let index = found.unwrap_or_else(|| {
            self.settings.push(Settings::new(inside, serde_json::json!({})));
            self.settings.len() - 1
        });
        &mut self.settings[index].value
    }

    /// Passes on one of the user's variables, unless the policy sets it.
    pub(super) fn pass(&mut self, name: &'static str) {
        let value = self.host.var(name).and_then(|value| value.to_str());
        let value = value.filter(|value| !credentials::holds_token(value));
        if !self.request.policy.env.0.contains_key(std::ffi::OsStr::new(name)) {
            self.variables.extend(value.map(|value| (name, value.to_owned())));
        }
    }

    pub(super) fn scrub_settings(&mut self, blueprint: Option<&Blueprint>) {
        let is_set = |name: &str| {
            blueprint.is_some_and(|it| it.env.contains_key(std::ffi::OsStr::new(name)))
        };
        let mut scrubber = Scrubber::new(&is_set, self.cli.reference, &self.secrets);
        for settings in &mut self.settings {
            if let Some(variables) = settings.table("/env") {
                variables.retain(|name, _| !is_set(name) || is_users_choice(name, self.request));
            }
            scrubber.scrub(&mut settings.value);
        }
        for path in scrubber.removed {
            self.omissions.leave_out(format!("{path} (a credential)"));
        }
        for name in scrubber.unset {
            self.omissions.unmet(format!("${name} needs --secret {name}=HOST or --env {name}"));
        }
    }

    /// Whether the sandbox shows something of the host's at, above or beneath this path.
    pub(super) fn is_granted(&self, path: &Path) -> bool {
        let policy = self.request.policy;
        let granted = policy.ro.iter().chain(&policy.rw).chain(&policy.sockets);
        let granted = granted.chain([&self.scope.workspace]).flat_map(|it| ResolvedPath::of(it));
        let mut shown = granted.flat_map(|it| it.links.into_iter().map(|it| it.0).chain([it.real]));
        shown.any(|shown| overlap(&shown, path))
            || policy.workdir.as_ref().is_some_and(|workdir| overlap(workdir, path))
    }
}

pub(super) fn broken(path: &Path, cause: &str) -> Error {
    Error::invalid(format!("cannot use your settings in {}: {}", printable(path), printable(cause)))
        .with_help("correct the file, or go without your setup with --no-setup")
}

/// Of the variables that a sandbox has, those that the user's settings may set all the same.
fn is_users_choice(name: &str, request: Request) -> bool {
    let is_taste = ["LANG", "TERM", "TZ", "EDITOR", "PAGER", "NO_COLOR"].contains(&name);
    is_taste && !request.policy.env.0.contains_key(std::ffi::OsStr::new(name))
}

pub(super) fn is_document(path: &Path) -> bool {
    has_extension(path, &DOCUMENTS)
}

/// Whether a file is a program, by its name or its mode.
pub(super) fn is_script(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;

    let endings = ["bash", "cjs", "js", "lua", "mjs", "pl", "py", "rb", "sh", "ts", "zsh"];
    path.metadata().is_ok_and(|status| {
        let is_executable = status.permissions().mode() & 0o111 != 0 && path.extension().is_none();
        status.is_file() && (is_executable || has_extension(path, &endings))
    })
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|it| found.eq_ignore_ascii_case(it)))
}

/// The regular file at a real path, unless a symlink has since been put on the way.
pub(super) fn read(real: &Path, most: u64) -> io::Result<Vec<u8>> {
    let folder = Folder::without_symlinks(real.parent().unwrap_or(real))?;
    let file = folder.read(real.file_name().unwrap_or_default().as_ref())?;
    let status = file.metadata()?;
    if !status.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if status.len() > most {
        let message = format!("it is larger than the limit of {} MiB", most >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    let mut bytes = Vec::new();
    file.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}
