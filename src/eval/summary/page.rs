//! The summary as one HTML file that loads nothing.

use minijinja::value::Serde;
use minijinja::{Environment, context};

use super::{MatrixSummary, Table};
use crate::Result;
use crate::error::Context;

impl MatrixSummary {
    pub(crate) fn page(&self) -> Result<String> {
        let cells = self.results.iter().map(|result| {
            let rewards: Vec<_> =
                result.rewards.iter().map(|reward| format!("{reward:.3}")).collect();
            let tokens = result.usage.total().to_string();
            vec![
                result.cell.id(),
                rewards.join(" → "),
                tokens,
                result.stop.clone(),
                result.run.clone(),
            ]
        });
        let cells = Table::new("Every cell", &["CELL", "REWARDS", "TOKENS", "ENDED", "RUN"], cells);
        let values = context! {
            summary => Serde(self),
            plots => Serde(self.plots()),
            tables => Serde(self.tables()),
            cells => Serde(cells),
        };
        // The name's extension turns escaping on.
        let page =
            Environment::new().render_named_str("page.html", include_str!("page.html"), values);
        page.cannot("write the page")
    }
}
