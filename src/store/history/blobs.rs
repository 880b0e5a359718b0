//! The bytes of the files in checkpoints.

use std::path::Path;
use std::sync::OnceLock;

use super::listing::Node;
use crate::error::Context;
use crate::store::id::Digest;
use crate::store::pack::{self, Batch, Objects, Writer};
use crate::store::{FileLock, Store, corrupt, layout};
use crate::text::printable;
use crate::{Result, parallel};

/// Keeps `gc` waiting for as long as it lives.
pub(crate) struct Blobs {
    store: Store,
    /// Most scans need none.
    index: OnceLock<Objects>,
    _no_gc: FileLock,
}

impl Blobs {
    pub(crate) fn open(store: &Store) -> Result<Self> {
        Ok(Self { store: store.clone(), index: OnceLock::new(), _no_gc: store.hold()? })
    }

    fn index(&self) -> Result<&Objects> {
        if let Some(index) = self.index.get() {
            return Ok(index);
        }
        let index = Objects::load_from(&layout::checkpoint_packs(&self.store.path))?;
        Ok(self.index.get_or_init(|| index))
    }

    /// Tells whether the store has a file's bytes.
    pub(crate) fn presence(&self) -> Result<impl Fn(&Digest) -> bool + Sync> {
        let index = self.index()?;
        Ok(|digest: &Digest| index.extents.contains_key(digest))
    }

    /// Runs `add` for all `items`, on every core, and keeps what it writes.
    pub(crate) fn add_all<T: Sync, R: Send>(
        &mut self,
        items: &[T],
        add: impl Fn(&mut Writer, &T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        if items.is_empty() {
            return Ok(Vec::new());
        }
        let packs = layout::checkpoint_packs(&self.store.path);
        std::fs::create_dir_all(&packs).cannot_at("create", &packs)?;
        let temp = self.store.temp_dir()?;
        let batch = Batch::new(&temp, self.index()?);
        let (results, writers) = parallel::map(items, || batch.writer(), |to, item| add(to, item))?;
        for pack in batch.commit(&packs, writers)? {
            self.index.get_mut().expect("it was just loaded").add_pack(pack)?;
        }
        Ok(results)
    }

    /// `like`, with these bytes.
    pub(crate) fn add(&mut self, bytes: &[u8], like: &Node) -> Result<Node> {
        let added = self.add_all(&[bytes], |to, bytes| to.add(*bytes, "memory".as_ref(), drop))?;
        let (digest, size) = added[0];
        let Node { mode, uid, gid, .. } = *like;
        Ok(Node { mode, uid, gid, size, ..Node::bare(super::Content::File(digest)) })
    }

    /// Feeds a file's bytes to `sink`, and fails at the end if they were not the right ones.
    pub(crate) fn copy(
        &self,
        node: &Node,
        shown: &Path,
        sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let index = self.index()?;
        let mut buffer = vec![0; (node.size as usize).clamp(1, pack::BUFFER)];
        if let Some(digest) = node.digest()
            && let Some(&extent) = index.extents.get(digest)
        {
            if pack::hash(index.open(extent)?, shown, &mut buffer, sink)? == *digest {
                return Ok(());
            }
            // So that the next checkpoint stores the file anew.
            index.strike(extent)?;
        }
        Err(corrupt(format!("the stored copy of {} is damaged or missing", printable(shown))))
    }

    /// The bytes of a file that has at most `limit` of them.
    pub(crate) fn read(&self, node: &Node, shown: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
        if node.digest().is_none() || node.size > limit {
            return Ok(None);
        }
        let mut bytes = Vec::with_capacity(node.size as usize);
        self.copy(node, shown, |data| {
            bytes.extend_from_slice(data);
            Ok(())
        })?;
        Ok(Some(bytes))
    }
}
