//! When the host replaces a file, the kernel drops every mount on it. This puts the mask back, and
//! stops the run if the command may have used the moment between.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::mem::{MaybeUninit, take};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use coldroom_jail::{self as jail, Namespaces};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::error::Context;
use crate::policy::guards::{Mask, Watched};
use crate::text::printable;
use crate::{Error, Result};

/// To close an inotify descriptor takes longer than a short run. So unless there is a file to
/// hide, the watch starts this late. Without inotify, it looks this often.
const PAUSE: Duration = Duration::from_millis(20);
/// Editors remove a file, or move it aside, before they write it anew.
const LONGEST_ABSENCE: Duration = Duration::from_secs(1);
/// The kernel's default queue. A busy command cannot keep the supervisor here for longer.
const MOST_EVENTS: usize = 16_384;

/// `git push -u` and `git switch --track` succeed all the same, and say that they set an upstream.
const UNSAVED: &str = "is protected, so git could not save a change to it, even if it said so: make the \
    change on the host. Only upstreams and new remotes are saved, and only while auditing is on";

pub(super) struct Watch {
    files: BTreeMap<PathBuf, WatchedFile>,
    inotify: Option<OwnedFd>,
    folders: HashMap<i32, PathBuf>,
    /// Why the host gave no inotify.
    refusal: Option<Errno>,
    /// When to look at every path, because events are not coming or were lost.
    look_at: Option<Instant>,
    /// The paths that events say have changed.
    changed: BTreeSet<PathBuf>,
    /// When each protected path that is now missing went.
    missing: BTreeMap<PathBuf, Instant>,
    /// The protected configs that git seems to have tried to change.
    pub(super) unsaved: BTreeSet<PathBuf>,
}

struct WatchedFile {
    how: Watched,
    /// What the mask lies on.
    masked: Option<Identity>,
    /// The folder that held it at the start, if it existed then.
    folder: Option<Identity>,
    /// Whether inotify has reported a new file that is not yet masked.
    is_unmasked: bool,
    /// How often the file was opened while it was unmasked, apart from by its creator.
    opens: i32,
    note: Option<&'static str>,
}

/// Inode numbers are used again at once, so the time of birth is part of it.
#[derive(Clone, Copy, PartialEq)]
struct Identity {
    inode: u64,
    born: Option<SystemTime>,
    is_file: bool,
}

impl Identity {
    fn of(path: &Path) -> Option<Self> {
        let found = path.symlink_metadata().ok()?;
        Some(Self { inode: found.ino(), born: found.created().ok(), is_file: found.is_file() })
    }
}

impl Watch {
    pub(super) fn new(watched: &BTreeMap<PathBuf, Watched>) -> Self {
        let files = watched.iter().map(|(path, how)| {
            let masked = Identity::of(path);
            let folder = masked.and(path.parent()).and_then(Identity::of);
            let file = WatchedFile {
                how: how.clone(),
                masked,
                folder,
                is_unmasked: false,
                opens: 0,
                note: None,
            };
            (path.clone(), file)
        });
        let mut watch = Self {
            files: files.collect(),
            inotify: None,
            folders: HashMap::new(),
            refusal: None,
            look_at: (!watched.is_empty()).then(|| Instant::now() + PAUSE),
            changed: BTreeSet::new(),
            missing: BTreeMap::new(),
            unsaved: BTreeSet::new(),
        };
        if watch.files.values().any(WatchedFile::is_secret) {
            watch.listen(&watched.keys().cloned().collect());
        }
        watch
    }

    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(OwnedFd::as_fd)
    }

    pub(super) fn wake_at(&self) -> Option<Instant> {
        let overdue = self.missing.values().map(|since| *since + LONGEST_ABSENCE);
        overdue.chain(self.look_at).chain(self.changed.first().map(|_| Instant::now())).min()
    }

    pub(super) fn check(&mut self, namespaces: &Namespaces) -> Result<()> {
        self.read_events()?;
        let mut paths = take(&mut self.changed);
        if self.look_at.take_if(|time| *time <= Instant::now()).is_some() {
            paths.extend(self.files.keys().cloned());
        }
        self.listen(&paths);
        let unmasked = self.review(&paths)?;
        if let [(first, _), ..] = unmasked[..] {
            let views = unmasked.iter().flat_map(|&(path, _)| self.files[path].masks());
            namespaces.mask(views).cannot_at("guard the replaced", first)?;
            self.refuse_unheard(&unmasked)?;
        }
        for path in paths.difference(&self.changed) {
            self.files.entry(path.clone()).and_modify(|file| file.is_unmasked = false);
        }
        match self.missing.iter().find(|(_, since)| since.elapsed() >= LONGEST_ABSENCE) {
            Some((path, _)) => {
                Err(stop(path, "was removed from outside, so the command could make its own"))
            }
            None => Ok(()),
        }
    }

    /// Puts on each mask that is not on.
    pub(super) fn mask_all(&self, namespaces: &Namespaces) -> Result<()> {
        if self.files.is_empty() {
            return Ok(());
        }
        namespaces.mask(self.files.values().flat_map(WatchedFile::masks)).cannot("guard the files")
    }

    /// Judges what happened since the last check.
    pub(super) fn finish(&mut self) -> Result<()> {
        self.read_events()?;
        let paths = self.files.keys().cloned().collect();
        let unmasked = self.review(&paths)?;
        self.refuse_unheard(&unmasked)
    }

    /// All that is queued by now may have happened while these paths were unmasked.
    fn refuse_unheard(&mut self, unmasked: &[(&Path, Mask)]) -> Result<()> {
        self.read_events()?;
        let is_unheard = |file: &WatchedFile| file.is_secret() && !file.is_unmasked;
        match unmasked.iter().find(|(path, _)| is_unheard(&self.files[*path])) {
            Some((path, _)) => Err(stop(path, "was replaced from outside, and may have been read")),
            None => Ok(()),
        }
    }

    /// Each path that the user should know of, with the rest of a sentence about it.
    pub(super) fn notes(&self) -> impl Iterator<Item = (PathBuf, &'static str)> {
        let noted = self.files.iter().filter_map(|(path, file)| Some((path.clone(), file.note?)));
        let unsaved = self.unsaved.iter().map(|path| (path.clone(), UNSAVED));
        let removed = self.missing.keys().map(|path| (path.clone(), "was removed during the run"));
        unsaved.chain(noted).chain(removed)
    }

    pub(super) fn shortfall(&self) -> Option<String> {
        self.refusal.map(|errno| {
            let fix = match errno {
                Errno::ACCESS => "make the folders above them readable",
                _ => "raise the fs.inotify limits",
            };
            format!("inotify failed ({errno}), so guarded files were checked only every {PAUSE:?}: {fix}")
        })
    }

    /// Asks for the events of the folders above `paths`.
    fn listen(&mut self, paths: &BTreeSet<PathBuf>) {
        if !paths.is_empty() && self.refusal.is_none() {
            self.refusal = self.add_watches(paths).err();
        }
        if self.refusal.is_some() {
            self.inotify = None;
            self.look_at.get_or_insert(Instant::now() + PAUSE);
        }
    }

    fn add_watches(&mut self, paths: &BTreeSet<PathBuf>) -> Result<(), Errno> {
        let inotify = match &self.inotify {
            Some(inotify) => inotify,
            None => {
                self.inotify.insert(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)
            }
        };
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let uses = WatchFlags::OPEN | WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
        let mut wanted: BTreeMap<&Path, WatchFlags> = BTreeMap::new();
        for path in paths {
            let top = &self.files[path].how.top;
            let above = path.ancestors().skip(1).take_while(|folder| folder.starts_with(top));
            for (height, folder) in above.enumerate() {
                *wanted.entry(folder).or_insert(names) |= if height == 0 { uses } else { names };
            }
        }
        let always = WatchFlags::MASK_ADD
            | WatchFlags::ONLYDIR
            | WatchFlags::DONT_FOLLOW
            | WatchFlags::EXCL_UNLINK;
        for (folder, events) in wanted {
            match inotify::add_watch(inotify, folder, events | always) {
                Ok(id) => _ = self.folders.insert(id, folder.to_owned()),
                Err(Errno::NOENT | Errno::NOTDIR) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }

    fn read_events(&mut self) -> Result<()> {
        let Some(inotify) = &self.inotify else { return Ok(()) };
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        for count in 0.. {
            if count > MOST_EVENTS && events.is_buffer_empty() {
                break;
            }
            let event = match events.next() {
                Err(Errno::AGAIN) => break,
                event => event.cannot("watch the guarded files")?,
            };
            let what = event.events();
            if what.contains(ReadFlags::QUEUE_OVERFLOW) {
                self.files.values_mut().for_each(|file| file.is_unmasked = false);
                self.look_at = Some(Instant::now());
            }
            let (Some(folder), Some(name)) = (self.folders.get(&event.wd()), event.file_name())
            else {
                continue;
            };
            let path = folder.join(OsStr::from_bytes(name.to_bytes()));
            // Git renames its lock over the config, and removes it if that fails.
            if what.contains(ReadFlags::DELETE)
                && path.ends_with("config.lock")
                && self.files.contains_key(&folder.join("config"))
            {
                self.unsaved.insert(folder.join("config"));
            }
            if let Some(file) = self.files.get_mut(&path) {
                file.on_event(&path, what)?;
            }
            if what.intersects(
                ReadFlags::CREATE | ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO,
            ) {
                let onwards = self.files.range(path.clone()..).map(|(path, _)| path);
                self.changed.extend(onwards.take_while(|other| other.starts_with(&path)).cloned());
            }
        }
        Ok(())
    }

    /// Compares paths with what was masked, and returns those that need a new mask.
    fn review<'p>(&mut self, paths: &'p BTreeSet<PathBuf>) -> Result<Vec<(&'p Path, Mask)>> {
        let mut unmasked = Vec::new();
        for path in paths {
            let file = self.files.get_mut(path).expect("only guarded paths are reviewed");
            let mask = file.how.mask;
            let now = Identity::of(path);
            let before = std::mem::replace(&mut file.masked, now);
            let Some(now) = now else {
                if mask == Mask::Protect {
                    self.missing.entry(path.clone()).or_insert_with(Instant::now);
                }
                continue;
            };
            self.missing.remove(path);
            if before == Some(now) && !file.is_unmasked {
                continue;
            }
            // What happens in a new folder is not heard, and nothing holds the folder in place.
            let is_simple = now.is_file && path.parent().and_then(Identity::of) == file.folder;
            file.note = match mask {
                Mask::Hide if file.folder.is_none() => {
                    Some("appeared during the run, and could be read until it was hidden")
                }
                Mask::ProtectWhileThere if !is_simple => continue,
                Mask::ProtectWhileThere => None,
                _ if !is_simple => {
                    return Err(stop(path, "or a folder above it was replaced from outside"));
                }
                Mask::Hide => Some("was replaced during the run, and hidden again"),
                Mask::Protect => Some(
                    "was replaced during the run, and was writable for a moment: check that the change is yours",
                ),
            };
            unmasked.push((path.as_path(), mask));
        }
        Ok(unmasked)
    }
}

impl WatchedFile {
    fn masks(&self) -> impl Iterator<Item = (&Path, jail::Mask)> {
        let is_hidden = self.how.mask == Mask::Hide;
        let mask = if is_hidden { jail::Mask::Empty } else { jail::Mask::ReadOnly };
        self.how.views.iter().map(move |view| (view.as_path(), mask))
    }

    fn is_secret(&self) -> bool {
        self.how.mask == Mask::Hide && self.folder.is_some()
    }

    /// An event does not say who caused it, so what the host does here counts against the command.
    fn on_event(&mut self, path: &Path, what: ReadFlags) -> Result<()> {
        if what.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
            self.is_unmasked = true;
            // Whoever creates a file opens it once.
            self.opens = if what.contains(ReadFlags::CREATE) { -1 } else { 0 };
        } else if self.is_unmasked && what.contains(ReadFlags::OPEN) {
            self.opens += 1;
        }
        // A descriptor from that moment stays good, so a write counts however late it comes.
        let is_written = what.intersects(ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE);
        if self.opens > 0 && self.is_secret() {
            Err(stop(path, "was replaced from outside, and opened before it could be hidden again"))
        } else if self.opens > 0 && is_written && self.how.mask != Mask::Hide {
            Err(stop(
                path,
                "was replaced from outside, opened before it could be protected again, and written",
            ))
        } else {
            Ok(())
        }
    }
}

fn stop(path: &Path, what: &str) -> Error {
    Error::failed(format!("the run was stopped: {} {what}", printable(path)))
        .with_help("check the file, and run again; to change such files during a run, guard the folder that holds them")
}
