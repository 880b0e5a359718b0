//! Tasks x agents x modes x repeats, scored by graders that no role can see.
//!
//! A [`Matrix`] runs cells and leaves each one's record in a [`Results`] folder. A [`Summary`] is a
//! pure function of those records, wherever they were made.

mod cell;
mod entrant;
mod grader;
mod hidden;
mod matrix;
mod record;
mod results;
mod reward;
mod stage;
mod summary;
mod task;

pub(crate) use cell::Notice;
pub(crate) use entrant::Entrant;
pub(crate) use grader::Score;
pub(crate) use hidden::Hidden;
pub(crate) use matrix::Matrix;
pub(crate) use results::{OpenMode, Results};
pub(crate) use stage::try_solution;
pub(crate) use summary::{Summary, Table};
pub(crate) use task::{Choices, ImageChoice, Tasks};
