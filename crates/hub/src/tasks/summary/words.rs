//! Puts a summary into words.

use jiff::SignedDuration;
use tieline_core::{Cost, Name, Reader};

use super::{Spending, Summary, SummaryEntry};
use crate::results::{self, Render, quoted};

impl Summary {
    fn groups(&self) -> [(&'static str, &[SummaryEntry]); 5] {
        [
            ("Needs you", &self.needs_you),
            ("Failed", &self.failed),
            ("Ready", &self.ready),
            ("Under way", &self.under_way),
            ("Done", &self.done),
        ]
    }
}

impl Render for Summary {
    fn render(&self, reader: Reader) -> String {
        let mut parts = vec![format!("Since {:.0}: {}", self.since, self.spending.describe())];
        let entries = || self.groups().into_iter().flat_map(|(_, entries)| entries);
        let has_several_machines =
            entries().zip(entries().skip(1)).any(|(first, second)| first.machine != second.machine);
        for (title, entries) in self.groups().into_iter().filter(|(_, entries)| !entries.is_empty()) {
            parts.push(format!("\n{title} ({})", entries.len()));
            parts.extend(entries.iter().map(|entry| entry.render(reader, has_several_machines)));
        }
        if self.cut {
            parts.push(format!(
                "\nThere are more tasks, which {} lists.",
                reader.pick("bridge__host_status", "`tieline host status`")
            ));
        }
        results::join_with_warning(self, reader, parts)
    }

    fn has_outside_content(&self) -> bool {
        self.groups().iter().flat_map(|(_, entries)| *entries).any(|entry| entry.text.is_some())
    }
}

impl SummaryEntry {
    fn render(&self, reader: Reader, names_machine: bool) -> String {
        let Self { task, machine, title, standing, link, .. } = self;
        let machine = if names_machine { format!(" on {machine}") } else { String::new() };
        let cost = self.cost.as_ref().map(|cost| format!(" ({cost})")).unwrap_or_default();
        let question = self.question.map(|id| format!(" (question {id})")).unwrap_or_default();
        let mut out = format!("{task}{machine}  {title}{cost}\n  It {}{question}.", standing.trim_end_matches('.'));
        out.extend(self.text.as_deref().map(quoted));
        out.extend(self.proof.iter().map(|proof| format!("\n  {proof}")));
        out.extend((reader == Reader::Model).then(|| format!("\n  {link}")));
        out
    }
}

impl Spending {
    pub(crate) fn describe(&self) -> String {
        if self.tasks == 0 {
            return "no agent has worked.".into();
        }
        let worked = SignedDuration::from_secs((self.seconds.round() as i64).max(1));
        let tasks = match self.tasks {
            1 => "1 task".into(),
            count if self.is_partial => format!("the latest {count} tasks"),
            count => format!("{count} tasks"),
        };
        let cost = self.cost.iter().map(Cost::to_string).collect::<Vec<_>>().join(" and ");
        let unpriced = self.unpriced.iter().map(Name::as_str).collect::<Vec<_>>().join(" and ");
        let cost = match (cost.is_empty(), unpriced.is_empty()) {
            (true, _) => "and reported no cost".into(),
            (false, true) => format!("for {cost}"),
            (false, false) => format!("for {cost}. That lacks the cost of {unpriced}, which reported none"),
        };
        format!("agents worked {worked:#} on {tasks}, {cost}.")
    }
}
