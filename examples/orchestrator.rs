//! Lets a Developer work until a Tester passes its candidate.
//!
//! ```sh
//! cargo run --example orchestrator -- my-app 'echo done > note' 'grep done note'
//! ```

use std::process::ExitCode;
use std::time::Duration;

use coldroom::{Input, Policy, PublicKey, Qa, Receipt, Role, Sandbox, Store, Verdict};

const ATTEMPTS: u32 = 3;

fn main() -> coldroom::Result<ExitCode> {
    let [_, workspace, develop, test] = &std::env::args().collect::<Vec<_>>()[..] else {
        eprintln!("usage: orchestrator DIR DEVELOP_SCRIPT TEST_SCRIPT");
        return Ok(ExitCode::from(2));
    };
    let store = Store::open(Store::default_dir()?)?;
    let policy = Policy::new().timeout(Duration::from_secs(600));
    let mut feedback = Vec::new();

    for attempt in 1..=ATTEMPTS {
        // The Developer reads what the last Tester printed.
        let work = Sandbox::new(Role::Developer, workspace)
            .store(&store)
            .policy(policy.clone())
            .command(["sh", "-c", develop])
            .stdin(Input::Bytes(feedback))
            .run()?;
        for violation in work.violations() {
            println!("denied: {} {:?}", violation.op, violation.target);
        }

        let candidate = store.freeze(workspace)?;
        let tester = Qa::new(&candidate).workspace(workspace).policy(policy.clone());
        let report = tester.command(["sh", "-c", test]).run()?;
        println!("attempt {attempt}: the test {} on {}", report.outcome(), candidate.id());
        if let Some(file) = report.receipt()
            && Receipt::verify(file, &PublicKey::of(&store)?)?.verdict() == Some(Verdict::Pass)
        {
            println!("receipt: {}", file.display());
            return Ok(ExitCode::SUCCESS);
        }
        feedback = [report.stdout(), report.stderr()].concat();
    }
    Ok(ExitCode::FAILURE)
}
