//! Finds the command that serves a project while it is being developed.

use serde_json::Value;

use super::{Project, node};

/// For each file that marks a kind of project, its server. The first that the project has counts.
const SERVERS: [(&str, &str); 8] = [
    ("manage.py", "python3 manage.py runserver $PORT"),
    ("bin/rails", "bin/rails server"),
    ("artisan", "php artisan serve --port $PORT"),
    ("hugo.toml", "hugo server --port $PORT"),
    ("mkdocs.yml", "mkdocs serve --dev-addr 127.0.0.1:$PORT"),
    ("book.toml", "mdbook serve --port $PORT"),
    ("_config.yml", "bundle exec jekyll serve --port $PORT"),
    ("index.html", "python3 -m http.server --bind 127.0.0.1 $PORT"),
];

impl Project {
    /// Returns a shell's line, which may use `$PORT`.
    pub fn dev_server(&self) -> Option<String> {
        self.package_script().or_else(|| {
            let (_, line) = SERVERS.iter().find(|(file, _)| self.has(file))?;
            let is_python = line.starts_with("python3 manage.py") || line.starts_with("mkdocs");
            let runners = [("uv.lock", "uv run "), ("poetry.lock", "poetry run ")];
            let runner = runners.iter().find(|(lockfile, _)| is_python && self.levels_up_to(lockfile).is_some());
            Some(format!("{}{line}", runner.map_or("", |(_, runner)| runner)))
        })
    }

    fn package_script(&self) -> Option<String> {
        let manifest: Value = serde_json::from_str(self.manifests.get("package.json")?).ok()?;
        let script = ["dev", "start", "serve"].into_iter().find(|name| manifest["scripts"][name].is_string())?;
        Some(format!("{} run {script}", node::commands(self)?.programs.first()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_comes_before_a_framework_and_that_before_plain_files() {
        for (files, scripts, expected) in [
            ("package.json pnpm-lock.yaml index.html", r#"{"start":"a","dev":"b"}"#, Some("pnpm run dev")),
            ("package.json", r#"{"start":"a"}"#, Some("npm run start")),
            ("package.json manage.py uv.lock index.html", "{}", Some("uv run python3 manage.py runserver $PORT")),
            ("package.json README.md", r#"{"test":"a"}"#, None),
        ] {
            let project = Project {
                paths: vec![files.split(' ').map(Into::into).collect()],
                manifests: [("package.json", format!(r#"{{"scripts":{scripts}}}"#))].into(),
            };
            assert_eq!(project.dev_server().as_deref(), expected, "{files}");
        }
    }
}
