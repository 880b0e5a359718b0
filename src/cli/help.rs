//! The top page of help, which groups the commands by use.

use clap::Command;

/// Every command is in one group.
pub(super) const GROUPS: &[(&str, &[&str])] = &[
    ("Getting started", &["demo", "doctor", "completions"]),
    ("One agent on your repository", &["agent", "run", "changes", "undo", "allow", "explain"]),
    ("Checking a change", &["qa", "audit", "verify", "key"]),
    ("The loop", &["init", "loop", "status", "issues", "report", "eval"]),
    (
        "Under your orchestrator",
        &["start", "exec", "cp", "ps", "stop", "snapshot", "image", "serve"],
    ),
    ("The store", &["freeze", "list", "diff", "checkout", "export", "import", "gc"]),
];

/// Builds `cli`, and gives it that page. clap itself can only list commands under one heading.
pub(super) fn grouped(mut cli: Command) -> Command {
    cli.build();
    let header = *cli.get_styles().get_header();
    let literal = *cli.get_styles().get_literal();
    let width = cli.get_subcommands().map(|command| command.get_name().len()).max().unwrap_or(0);
    let mut page = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        page += &format!("\n{header}{title}:{header:#}\n");
        for command in names.iter().filter_map(|name| cli.find_subcommand(name)) {
            let name = command.get_name();
            let about = command.get_about().cloned().unwrap_or_default();
            page += &format!("  {literal}{name:width$}{literal:#}  {about}\n");
        }
    }
    page += &format!("\n{header}Options:{header:#}\n{{options}}{{after-help}}");
    cli.help_template(page)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_is_in_one_group() {
        let cli = crate::cli::Cli::command();
        let mut all: Vec<&str> = cli.get_subcommands().map(Command::get_name).collect();
        let mut grouped = Vec::from_iter(GROUPS.iter().flat_map(|(_, names)| *names).copied());
        all.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, all);
    }
}
