//! Tasks x agents x modes x repeats, scored by graders that no role can see.
//!
//! A [`Matrix`] runs cells and leaves each one's record in a [`Results`] folder. A
//! [`MatrixSummary`] is a pure function of those records, wherever they were made.

mod agent_config;
mod cell;
mod grader;
mod hidden;
mod matrix;
mod prepared_task;
mod record;
mod results;
mod reward;
mod snapshots;
mod solutions;
mod summary;
mod task;
mod trace;

pub(crate) use agent_config::AgentConfig;
pub(crate) use cell::MatrixNotice;
pub(crate) use grader::Score;
pub(crate) use hidden::HiddenGrader;
pub(crate) use matrix::Matrix;
pub(crate) use results::{OpenMode, Results};
pub(crate) use solutions::{SolutionCheck, check_solution};
pub(crate) use summary::{MatrixSummary, Table};
pub(crate) use task::{Choices, ImageChoice, Tasks};
