//! A matrix's figures, and the forms in which they are shown.

mod estimate;
mod figures;
mod page;
mod plot;
mod tables;
#[cfg(test)]
mod tests;

pub(crate) use figures::MatrixSummary;
pub(crate) use tables::Table;
