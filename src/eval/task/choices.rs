//! The flags that choose tasks and replace what their files say.

use std::str::FromStr;

/// In place of an image: the host's own tools.
const HOST: &str = "host";
/// In place of an image: the task's Dockerfile, even if it names an image too.
const BUILD: &str = "build";

/// What the user decides about tasks in place of their files.
#[derive(Debug, Default)]
pub(crate) struct Choices {
    /// The tasks to take. With none, all are.
    pub only: Vec<String>,
    pub images: Vec<ImageChoice>,
    pub grader_images: Vec<ImageChoice>,
    pub ignore_resources: bool,
}

impl Choices {
    /// Keeps what concerns one cell, whose machine need not have the other tasks.
    pub(crate) fn narrow(&mut self, cell: &str) {
        let task = cell.split('/').next().unwrap_or_default();
        self.only = vec![task.into()];
        for images in [&mut self.images, &mut self.grader_images] {
            images.retain(|choice| choice.task.as_ref().is_none_or(|name| name == task));
        }
    }
}

/// `REF` for every task, or `TASK=REF` for one.
#[derive(Debug, Clone)]
pub(crate) struct ImageChoice {
    pub(super) task: Option<String>,
    pub(super) reference: String,
}

impl FromStr for ImageChoice {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // In `oci:a=b:tag`, the sign is part of a path.
        Ok(match text.split_once('=').filter(|(task, _)| !task.contains([':', '/'])) {
            Some((task, reference)) => {
                Self { task: Some(task.into()), reference: reference.into() }
            }
            None => Self { task: None, reference: text.into() },
        })
    }
}

impl ImageChoice {
    /// What the user chose for a task, if anything.
    pub(super) fn find<'a>(choices: &'a [Self], task: &str) -> Option<&'a Self> {
        let own = choices.iter().rfind(|choice| choice.task.as_deref() == Some(task));
        own.or_else(|| choices.iter().rfind(|choice| choice.task.is_none()))
    }

    pub(super) fn is_build(&self) -> bool {
        self.reference.eq_ignore_ascii_case(BUILD)
    }

    /// `None` for the host's tools.
    pub(super) fn image(&self) -> Option<String> {
        (!self.reference.eq_ignore_ascii_case(HOST)).then(|| self.reference.clone())
    }
}
