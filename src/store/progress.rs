//! Shows how far a long step is.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long a step takes before its bar appears.
const PATIENCE: Duration = Duration::from_millis(300);

/// A bar on the terminal, which appears only once a step has proved slow. Only the command has one.
pub(crate) struct Progress {
    /// Set if the bar is wanted.
    started: Option<Instant>,
    step: &'static str,
    total: u64,
    done: AtomicU64,
    #[cfg(feature = "cli")]
    bar: std::sync::OnceLock<indicatif::ProgressBar>,
}

impl Progress {
    pub(super) fn hidden(step: &'static str, total: u64) -> Self {
        Self {
            started: None,
            step,
            total,
            done: AtomicU64::new(0),
            #[cfg(feature = "cli")]
            bar: std::sync::OnceLock::new(),
        }
    }

    pub(super) fn shown_on_terminal(self) -> Self {
        let is_terminal = std::io::IsTerminal::is_terminal(&std::io::stderr());
        Self { started: is_terminal.then(Instant::now), ..self }
    }

    pub(crate) fn advance(&self, bytes: usize) {
        let Some(started) = self.started else { return };
        let done = self.done.fetch_add(bytes as u64, Relaxed);
        if started.elapsed() > PATIENCE {
            self.draw(done);
        }
    }

    #[cfg(feature = "cli")]
    fn draw(&self, done: u64) {
        use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

        let bar = self.bar.get_or_init(|| {
            let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}");
            ProgressBar::new(self.total)
                .with_style(style.expect("the template is valid"))
                .with_message(self.step)
                .with_finish(ProgressFinish::AndClear)
        });
        bar.set_position(done);
    }

    #[cfg(not(feature = "cli"))]
    fn draw(&self, _: u64) {}
}
