//! uv, Poetry and pip.

use regex::Regex;
use toml_edit::{DocumentMut, Item};

use super::{DetectedCommands, Project};

/// What a list of the packages that tests need is called, with the likeliest first.
const TEST_LISTS: [&str; 6] = ["test", "tests", "testing", "dev", "develop", "development"];

pub(super) fn commands(project: &Project) -> Option<DetectedCommands> {
    let manifest: DocumentMut =
        project.manifests.get("pyproject.toml").and_then(|text| text.parse().ok()).unwrap_or_default();
    let table = |keys: &[&str]| keys.iter().try_fold(manifest.as_item(), |item, key| item.get(key));
    let test_list =
        |keys: &[&str]| TEST_LISTS.into_iter().find(|name| table(keys).and_then(|lists| lists.get(name)).is_some());
    let extra = test_list(&["project", "optional-dependencies"]);
    let group = test_list(&["dependency-groups"]);
    let option = |name: &str, value: Option<&str>| value.map(|value| format!(" --{name} {value}")).unwrap_or_default();

    let is_test = Regex::new(r"(^|/)(test_[^/]*|[^/]*_test|tests)\.py$").expect("it is valid");
    let has_tests = project.paths.first()?.iter().any(|path| is_test.is_match(path));
    let names_pytest = project.manifests.get("pyproject.toml").is_some_and(|text| text.contains("pytest"))
        || ["pytest.ini", "conftest.py", "tests/conftest.py"].iter().any(|path| project.has(path));
    let is_django = project.has("manage.py") && !names_pytest;
    let run = |python: &str, runner: &str| {
        has_tests.then(|| if is_django { format!("{python} manage.py test") } else { format!("{python} -m {runner}") })
    };

    if project.has("pyproject.toml") && project.levels_up_to("uv.lock").is_some() {
        // uv installs the group `dev` by itself.
        let lists = option("extra", extra) + &option("group", group.filter(|name| *name != "dev"));
        let with = option("with", (!names_pytest && !is_django).then_some("pytest"));
        let check = run(&format!("uv run --frozen{lists}{with} python"), "pytest");
        return Some(DetectedCommands::of("uv", format!("uv sync --frozen{lists}"), check));
    }
    if project.has("poetry.lock") || table(&["tool", "poetry"]).is_some() {
        // Poetry would otherwise leave an environment in the owner's cache for each task.
        let lists = option("extras", extra) + &option("with", test_list(&["tool", "poetry", "group"]));
        let check = run("poetry run python", if names_pytest { "pytest" } else { "unittest discover" });
        return Some(DetectedCommands::of(
            "poetry",
            format!("POETRY_VIRTUALENVS_IN_PROJECT=true poetry install{lists}"),
            check,
        ));
    }

    let mut packages = Vec::new();
    if project.has("setup.py") || table(&["project"]).or(table(&["build-system"])).is_some_and(Item::is_table_like) {
        let extra = extra.or_else(|| extra_in_setup_cfg(project));
        packages.push(extra.map_or("-e .".into(), |extra| format!("-e '.[{extra}]'")));
    }
    packages.extend(requirement_files(project).iter().map(|file| format!("-r {file}")));
    if packages.is_empty() && !(has_tests && names_pytest) {
        return None;
    }
    packages.extend(group.map(|group| format!("--group {group}")));
    packages.extend((has_tests && !is_django).then(|| "pytest".into()));
    // pip reads groups since version 25.1.
    let upgrade = if group.is_some() { " && .venv/bin/pip install -q 'pip>=25.1'" } else { "" };
    let setup = format!("python3 -m venv .venv{upgrade} && .venv/bin/pip install -q {}", packages.join(" "));
    Some(DetectedCommands::of("python3", setup, run(".venv/bin/python", "pytest")))
}

fn extra_in_setup_cfg(project: &Project) -> Option<&'static str> {
    let section = project.manifests.get("setup.cfg")?.split_once("[options.extras_require]")?.1.split("\n[").next()?;
    TEST_LISTS
        .into_iter()
        .find(|name| section.lines().any(|line| line.split('=').next().map(str::trim_end) == Some(name)))
}

/// Returns the main list of requirements and the one for tests, where the project has them.
fn requirement_files(project: &Project) -> Vec<String> {
    let spellings =
        ["requirements-NAME.txt", "requirements_NAME.txt", "NAME-requirements.txt", "requirements/NAME.txt"];
    let mut for_tests = TEST_LISTS.iter().flat_map(|name| spellings.map(|spelling| spelling.replace("NAME", name)));
    let main = project.has("requirements.txt").then(|| "requirements.txt".to_owned());
    main.into_iter().chain(for_tests.find(|path| project.has(path))).collect()
}
