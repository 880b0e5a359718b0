//! The `coldroom` command.

fn main() -> std::process::ExitCode {
    coldroom::cli::main()
}
