//! Controls, trials, pinned replay and hidden checks. tests/it/verdicts has the cheats themselves.

mod hidden;
mod loops;
mod review;
mod shapes;

use serde_json::Value;

use crate::hoh::script::each;

/// Adds `double` and `triple` to src/calc.py.
const TWO_MORE: &str = "printf 'def double(n):\\n    return 2 * n\\ndef triple(n):\\n    return 3 * n\\n' >> src/calc.py";

/// A command that runs `statement` with all of src/calc.py imported.
fn python(statement: &str) -> String {
    format!("cd src && python3 -Sc 'from calc import *; {statement}'")
}

/// The functions in a list of code.
fn functions(list: &Value) -> Value {
    each(&list["code"], "function")
}
