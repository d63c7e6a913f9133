//! Finds a project's setup and check from its committed files.

mod dev_server;
mod node;
mod python;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

use regex::Regex;

/// The files of a commit, as seen from the allowed folder.
#[derive(Default)]
pub struct Project {
    /// The first set has every path in the allowed folder. The other sets have the names in each folder above it, up to
    /// the repository's top.
    pub(crate) paths: Vec<BTreeSet<String>>,
    /// The text of those of [`Self::MANIFESTS`] that the allowed folder has.
    pub(crate) manifests: HashMap<&'static str, String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct DetectedCommands {
    pub setup: Option<String>,
    pub check: Option<String>,
    /// The programs that the commands need on `PATH`.
    pub programs: Vec<&'static str>,
}

impl DetectedCommands {
    fn of(program: &'static str, setup: impl Into<Option<String>>, check: impl Into<Option<String>>) -> Self {
        Self { setup: setup.into(), check: check.into(), programs: vec![program] }
    }
}

impl Project {
    pub(crate) const MANIFESTS: [&str; 10] = [
        "package.json",
        "pyproject.toml",
        "setup.cfg",
        "Cargo.toml",
        "justfile",
        "Justfile",
        ".justfile",
        "GNUmakefile",
        "makefile",
        "Makefile",
    ];

    /// Detects the setup and the check. A project in several languages gets the tests of each. Make and just count only
    /// where no language names a test.
    pub fn commands(&self) -> DetectedCommands {
        let finders = [node::commands, python::commands, Self::cargo, Self::go, Self::maven, Self::gradle];
        let mut found: Vec<_> = finders.iter().filter_map(|find| find(self)).collect();
        if found.iter().any(|commands| commands.check.is_some()) {
            found.retain(|commands| commands.check.is_some());
        } else {
            found.extend(self.just().or_else(|| self.make()));
        }
        let join = |lines: Vec<&str>| (!lines.is_empty()).then(|| lines.join(" && "));
        DetectedCommands {
            setup: join(found.iter().filter_map(|commands| commands.setup.as_deref()).collect()),
            check: join(found.iter().filter_map(|commands| commands.check.as_deref()).collect()),
            programs: found.iter().flat_map(|commands| commands.programs.clone()).collect(),
        }
    }

    fn has(&self, path: &str) -> bool {
        self.levels_up_to(path) == Some(0)
    }

    /// Returns how far above the allowed folder the nearest file of that name is.
    fn levels_up_to(&self, name: &str) -> Option<usize> {
        self.paths.iter().position(|paths| paths.contains(name))
    }

    fn cargo(&self) -> Option<DetectedCommands> {
        let manifest: toml_edit::DocumentMut = self.manifests.get("Cargo.toml")?.parse().unwrap_or_default();
        let check = if manifest.contains_key("workspace") { "cargo test --workspace" } else { "cargo test" };
        Some(DetectedCommands::of("cargo", "cargo fetch".to_owned(), check.to_owned()))
    }

    fn go(&self) -> Option<DetectedCommands> {
        let has_sources = self.paths.first()?.iter().any(|path| path.ends_with(".go"));
        self.levels_up_to("go.mod").filter(|levels| *levels == 0 || has_sources)?;
        Some(DetectedCommands::of("go", "go mod download".to_owned(), "go test ./...".to_owned()))
    }

    fn maven(&self) -> Option<DetectedCommands> {
        let (program, needed) = if self.has("mvnw") { ("./mvnw", "java") } else { ("mvn", "mvn") };
        self.has("pom.xml")
            .then(|| DetectedCommands::of(needed, format!("{program} -B validate"), format!("{program} -B test")))
    }

    fn gradle(&self) -> Option<DetectedCommands> {
        let is_gradle =
            ["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"].map(|file| self.has(file));
        let (program, needed) = match self.levels_up_to("gradlew") {
            Some(0) => ("./gradlew".into(), "java"),
            Some(levels) => (format!("{}gradlew", "../".repeat(levels)), "java"),
            None => ("gradle".into(), "gradle"),
        };
        let run = |task| format!("{program} --no-daemon {task}");
        (is_gradle.contains(&true) && !self.has("pom.xml"))
            .then(|| DetectedCommands::of(needed, run("help"), run("test")))
    }

    fn just(&self) -> Option<DetectedCommands> {
        // A recipe can be run bare only if each of its parameters is optional.
        let recipe =
            self.first_target(&["justfile", "Justfile", ".justfile"], r"@?NAME( +(\*\w+|[+$]?\w+=\S+))* *:([^=]|$)")?;
        Some(DetectedCommands::of("just", None, format!("just {recipe}")))
    }

    fn make(&self) -> Option<DetectedCommands> {
        let target = self
            .first_target(&["GNUmakefile", "makefile", "Makefile"], r"([\w./-]+ +)*NAME( +[\w./-]+)* *::?([^=:]|$)")?;
        Some(DetectedCommands::of("make", None, format!("make {target}")))
    }

    /// Returns `test` or `check`, if the first of `files` has a line that starts like `pattern` with that word for
    /// `NAME`.
    fn first_target(&self, files: &[&str], pattern: &str) -> Option<&'static str> {
        let text = files.iter().find_map(|name| self.manifests.get(name))?;
        let has = |name: &&str| {
            Regex::new(&format!("(?m)^{}", pattern.replace("NAME", name))).is_ok_and(|regex| regex.is_match(text))
        };
        ["test", "check"].into_iter().find(has)
    }
}
