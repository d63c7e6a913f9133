//! npm, pnpm, Yarn and Bun.

use serde_json::Value;

use super::{DetectedCommands, Project};

/// Where a project has several lockfiles, the first in this list counts, since npm's is most often left by mistake.
const LOCKFILES: [(&str, &str); 6] = [
    ("pnpm-lock.yaml", "pnpm"),
    ("bun.lock", "bun"),
    ("bun.lockb", "bun"),
    ("yarn.lock", "yarn"),
    ("package-lock.json", "npm"),
    ("npm-shrinkwrap.json", "npm"),
];

pub(super) fn commands(project: &Project) -> Option<DetectedCommands> {
    let manifest: Value = serde_json::from_str(project.manifests.get("package.json")?).unwrap_or_default();
    let declared = manifest["packageManager"].as_str().unwrap_or_default();
    let named =
        LOCKFILES.iter().map(|(_, manager)| *manager).find(|manager| declared.split('@').next() == Some(manager));
    let candidates = LOCKFILES.iter().filter(|(_, manager)| named.is_none_or(|named| named == *manager));
    let nearest = candidates
        .filter_map(|(file, manager)| Some((project.levels_up_to(file)?, *manager)))
        .min_by_key(|(levels, _)| *levels);
    let of_workspace = project.levels_up_to("pnpm-workspace.yaml").map(|_| "pnpm");
    let manager = nearest.map(|(_, manager)| manager).or(named).or(of_workspace).unwrap_or("npm");

    let is_modern_yarn =
        project.levels_up_to(".yarnrc.yml").is_some() || (named.is_some() && !declared.starts_with("yarn@1."));
    let install = match (manager, nearest) {
        ("npm", Some(_)) => "npm ci".into(),
        ("npm", None) => "npm install --no-package-lock".into(),
        ("yarn", Some(_)) if is_modern_yarn => "yarn install --immutable".into(),
        (_, Some(_)) => format!("{manager} install --frozen-lockfile"),
        (_, None) => format!("{manager} install"),
    };
    let needs_packages = ["dependencies", "devDependencies", "workspaces"].iter().any(|key| !manifest[key].is_null());
    let setup = match nearest {
        Some((levels @ 1.., _)) => Some(format!("(cd {} && {install})", vec![".."; levels].join("/"))),
        _ => (needs_packages || nearest.is_some()).then_some(install),
    };

    // `npm init` writes a test script that only fails.
    let script = manifest["scripts"]["test"]
        .as_str()
        .filter(|script| !script.trim().is_empty() && !script.contains("no test specified"));
    let has_test_files = project.paths[0].iter().any(|path| path.contains(".test.") || path.contains(".spec."));
    let check = match (script, manager) {
        // Without `CI`, react-scripts waits for files to change.
        (Some(script), _) if script.contains("react-scripts") => Some(format!("CI=true {manager} run test")),
        // `bun test` is Bun's own runner, and not the script.
        (Some(_), "bun") => Some("bun run test".into()),
        (Some(_), _) => Some(format!("{manager} test")),
        (None, "bun") if has_test_files => Some("bun test".into()),
        (None, _) => None,
    };
    Some(DetectedCommands::of(manager, setup, check))
}
