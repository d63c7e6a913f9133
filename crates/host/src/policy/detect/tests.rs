use super::Project;

const PACKAGE: &str = r#"package.json={"scripts": {"test": "mocha"}, "devDependencies": {}}"#;

/// Each file is a path, with `../` for one above the allowed folder, and perhaps `=` and its text.
fn assert_finds(files: &[&str], setup: &str, check: &str) {
    let mut project = Project { paths: vec![Default::default(); 3], ..Project::default() };
    for (path, text) in files.iter().map(|file| file.split_once('=').unwrap_or((file, ""))) {
        project.paths[path.matches("../").count()].insert(path.replace("../", ""));
        project
            .manifests
            .extend(Project::MANIFESTS.into_iter().find(|name| *name == path).map(|name| (name, text.into())));
    }
    let found = project.commands();
    assert_eq!([found.setup, found.check].map(Option::unwrap_or_default), [setup, check], "{files:?}");
}

#[test]
fn a_node_project_gets_the_commands_of_its_package_manager() {
    assert_finds(&[PACKAGE], "npm install --no-package-lock", "npm test");
    assert_finds(&[PACKAGE, "package-lock.json"], "npm ci", "npm test");
    assert_finds(&[PACKAGE, "package-lock.json", "pnpm-lock.yaml"], "pnpm install --frozen-lockfile", "pnpm test");
    assert_finds(&[PACKAGE, "../../pnpm-workspace.yaml"], "pnpm install", "pnpm test");
    assert_finds(&[PACKAGE, "yarn.lock"], "yarn install --frozen-lockfile", "yarn test");
    assert_finds(&[PACKAGE, "yarn.lock", ".yarnrc.yml"], "yarn install --immutable", "yarn test");
    assert_finds(&[PACKAGE, "bun.lock"], "bun install --frozen-lockfile", "bun run test");
    assert_finds(&[PACKAGE, "../../package-lock.json"], "(cd ../.. && npm ci)", "npm test");
    assert_finds(&[r#"package.json={"packageManager": "npm@11.0.0"}"#, "yarn.lock", "package-lock.json"], "npm ci", "");
    assert_finds(&[r#"package.json={"scripts": {"test": "echo \"Error: no test specified\" && exit 1"}}"#], "", "");
    assert_finds(&[r#"package.json={"scripts": {"test": "react-scripts test"}}"#], "", "CI=true npm run test");
    assert_finds(&["package.json=not JSON"], "", "");
}

#[test]
fn a_python_project_gets_the_packages_that_its_tests_need() {
    let test = "tests/test_app.py";
    let pip = "python3 -m venv .venv && .venv/bin/pip install -q";
    let with_extra = "pyproject.toml=[project.optional-dependencies]\r\ndocs = []\r\ntest = ['pytest']\r\n";
    let pytest = ".venv/bin/python -m pytest";
    assert_finds(&[with_extra, test], &format!("{pip} -e '.[test]' pytest"), pytest);
    assert_finds(
        &[with_extra, test, "uv.lock"],
        "uv sync --frozen --extra test",
        "uv run --frozen --extra test python -m pytest",
    );
    assert_finds(
        &["pyproject.toml=[tool.poetry.group.dev.dependencies]\npytest = '*'", test],
        "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --with dev",
        "poetry run python -m pytest",
    );
    let lists = ["requirements.txt", "requirements/dev.txt", "requirements/tests.txt", test];
    assert_finds(&lists, &format!("{pip} -r requirements.txt -r requirements/tests.txt pytest"), pytest);
    let setup_cfg = "setup.cfg=[options.extras_require]\ntesting =\n  mock\n[flake8]\ntest = 1";
    assert_finds(&["setup.py", setup_cfg, test], &format!("{pip} -e '.[testing]' pytest"), pytest);
    let django = ["requirements.txt", "manage.py", "shop/tests.py"];
    assert_finds(&django, &format!("{pip} -r requirements.txt"), ".venv/bin/python manage.py test");
    assert_finds(&["setup.py"], &format!("{pip} -e ."), "");
    assert_finds(&["pyproject.toml=[tool.ruff]"], "", "");
}

#[test]
fn other_build_tools_are_found_and_combined() {
    assert_finds(&["Cargo.toml=[workspace]", "Makefile=test:"], "cargo fetch", "cargo test --workspace");
    assert_finds(&["Cargo.toml", PACKAGE, "package-lock.json"], "npm ci && cargo fetch", "npm test && cargo test");
    assert_finds(&["../go.mod", "main.go"], "go mod download", "go test ./...");
    assert_finds(&["pom.xml", "mvnw"], "./mvnw -B validate", "./mvnw -B test");
    assert_finds(&["build.gradle.kts", "../gradlew"], "../gradlew --no-daemon help", "../gradlew --no-daemon test");
    assert_finds(&["justfile=build:\r\n\r\ntest *args: build\r\n", "Makefile=test:"], "", "just test");
    assert_finds(&["justfile=test name:\n", "Makefile=test := 1\n.PHONY: test\nall check: app\n"], "", "make check");
    assert_finds(&["README.md"], "", "");
}
