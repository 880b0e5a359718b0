//! Names the step at which a call failed.

use std::ffi::CStr;

use crate::message::Failure;
use crate::step::Step;

pub(crate) type Outcome<'a, T = ()> = Result<T, Failure<'a>>;

pub(crate) trait During<T>: Sized {
    fn during_at(self, step: Step, path: &CStr) -> Outcome<'_, T>;

    fn during(self, step: Step) -> Outcome<'static, T> {
        self.during_at(step, c"")
    }
}

impl<T> During<T> for rustix::io::Result<T> {
    fn during_at(self, step: Step, path: &CStr) -> Outcome<'_, T> {
        self.map_err(|errno| Failure { step, path: path.to_bytes(), errno })
    }
}
