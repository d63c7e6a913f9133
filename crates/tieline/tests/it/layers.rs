//! Imports run one way. Each crate has a table of its top-level modules, and a module may use only those below it.
//!
//! The checker reads the sources: `use` trees, inline `crate::` and `super::` paths, and paths among a macro's tokens.
//! A name that `lib.rs` re-exports counts as its module's. A name that `lib.rs` defines counts as the module `lib`,
//! which is above all others unless the table places it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};

/// The hub's modules, from the top down.
#[rustfmt::skip]
const HUB_LAYERS: &[&str] = &[
    // What runs a hub.
    "server", "upkeep",
    // The surfaces, and what they share.
    "http", "pages", "mcp", "web",
    // The list of operations.
    "catalog",
    // The features.
    "accounts", "events", "mailbox", "auth", "reviews", "tasks",
    // The base.
    "operation", "state", "link", "replicas", "rate_limits", "outbound", "metrics", "address", "audit",
    "agent_control", "credentials", "results", "schema", "secrets", "paths", "settings",
];

#[test]
fn the_hubs_imports_run_one_way() {
    let sources = read_sources("hub");
    assert_none(upward_imports(&sources, HUB_LAYERS));
    assert_none(methods_added_from_outside(&sources));
}

/// The host's modules, from the top down.
#[rustfmt::skip]
const HOST_LAYERS: &[&str] = &[
    // What runs a host.
    "run", "link", "dispatch", "restored", "retention",
    // The two kinds of supervisor.
    "supervisors", "tasks", "incoming",
    // What a worker can call.
    "worker_tools", "attachments",
    // The handle that holds a machine's shared parts.
    "host",
    // The parts. Only those above `journal` can write to a task's history.
    "computer", "journal", "secrets", "agents", "forge", "git", "sandbox", "npm", "system",
    // The base.
    "process", "policy", "live_output", "sent_files", "paged_diffs", "awake", "hub_address", "layout", "os",
];

#[test]
fn the_hosts_imports_run_one_way() {
    let sources = read_sources("host");
    assert_none(upward_imports(&sources, HOST_LAYERS));
    assert_none(methods_added_from_outside(&sources));
}

#[test]
fn an_upward_import_is_caught_however_it_is_written() {
    let check = |low: &str| {
        let lib = "mod high; mod low; mod lowest; pub use crate::high::Exported; pub struct InLib;";
        let files = [("lib.rs", lib), ("high.rs", "use crate::low;"), ("low/inner.rs", low), ("lowest.rs", "")];
        upward_imports(&parse_sources(files), &["high", "low", "lowest"])
    };
    for upward in [
        "use crate::high::Thing;",
        "use crate::{lowest, high::{self, Thing as Other}};",
        "use super::super::high;",
        "use crate::Exported;",
        "fn f() { crate::high::run(); }",
        "fn f(_: Vec<crate::Exported>) {}",
        "fn f() { html! { p { (crate::high::path()) } } }",
        "mod tests { use super::super::super::high; }",
    ] {
        assert_eq!(check(upward), ["low/inner.rs uses high, which is above low"], "{upward}");
    }
    assert_eq!(check("use crate::InLib;"), ["low/inner.rs uses lib, which is above low"]);
    for allowed in ["use crate::lowest::Thing;", "use super::high;", "pub(crate) fn f() { other::high::run(); }"] {
        assert_none(check(allowed));
    }
}

#[test]
fn a_table_lists_exactly_the_modules_that_exist() {
    let sources = parse_sources([("lib.rs", "mod new;"), ("new.rs", "")]);
    assert_eq!(upward_imports(&sources, &["gone"]), ["new is missing from the table", "gone is not a module"]);
}

#[test]
fn a_method_that_another_module_adds_to_a_type_is_caught_unless_it_stays_there() {
    let check = |high: &str| {
        methods_added_from_outside(&parse_sources([("low.rs", "pub struct State;"), ("high/inner.rs", high)]))
    };
    assert_eq!(
        check("impl State { pub(crate) fn run() {} }"),
        ["high/inner.rs adds State::run, which can be called from outside high"]
    );
    assert_none(check("impl State { pub(super) fn run() {} fn helper() {} } impl Display for State { fn fmt() {} }"));
}

/// A crate's parsed files, by their paths under `src`.
type Sources = BTreeMap<String, syn::File>;

fn read_sources(crate_folder: &str) -> Sources {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(crate_folder).join("src");
    let mut files = Vec::new();
    let mut folders = vec![root.clone()];
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let name = path.strip_prefix(&root).unwrap().to_string_lossy().replace('\\', "/");
                files.push((name, fs::read_to_string(&path).unwrap()));
            }
        }
    }
    parse_sources(files.iter().map(|(name, text)| (name.as_str(), text.as_str())))
}

fn parse_sources<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Sources {
    let parse = |(name, text): (&str, &str)| {
        (name.to_owned(), syn::parse_file(text).unwrap_or_else(|error| panic!("{name}: {error}")))
    };
    files.into_iter().map(parse).collect()
}

#[track_caller]
fn assert_none(problems: Vec<String>) {
    assert!(problems.is_empty(), "\n{}", problems.join("\n"));
}

/// The module that a file holds: `tasks/mod.rs` is `["tasks"]`, and `lib.rs` is `[]`.
fn module_of(file: &str) -> Vec<String> {
    let parts = file.trim_end_matches(".rs").split('/');
    parts.filter(|part| *part != "mod" && file != "lib.rs").map(String::from).collect()
}

/// Lists the imports that run upward in `layers`, and the modules that the table and the crate disagree on.
fn upward_imports(sources: &Sources, layers: &[&str]) -> Vec<String> {
    let modules: BTreeSet<_> = sources.keys().filter_map(|file| module_of(file).into_iter().next()).collect();
    let unlisted = modules.iter().filter(|module| !layers.contains(&module.as_str()));
    let unknown = layers.iter().filter(|layer| **layer != "lib" && !modules.contains(**layer));
    let mut problems: Vec<_> = unlisted.map(|module| format!("{module} is missing from the table")).collect();
    problems.extend(unknown.map(|layer| format!("{layer} is not a module")));

    let reexports = reexports(&sources["lib.rs"]);
    let depth = |module: &str| layers.iter().position(|layer| *layer == module);
    for (file, syntax) in sources {
        let module = module_of(file);
        let Some(own) = module.first().cloned() else { continue };
        let mut collector = RootNameCollector { module, names: BTreeSet::new() };
        collector.visit_file(syntax);
        let module_behind = |name: &String| match reexports.get(name) {
            _ if modules.contains(name) => Some(name.clone()),
            // A name that comes from another crate belongs to no layer.
            Some(source) => modules.get(source).cloned(),
            None => Some("lib".to_owned()),
        };
        for used in collector.names.iter().filter_map(module_behind).collect::<BTreeSet<_>>() {
            if depth(&used) < depth(&own) {
                problems.push(format!("{file} uses {used}, which is above {own}"));
            }
        }
    }
    problems
}

/// Lists the methods that a module adds to another module's type, and makes visible beyond itself. Such a method can be
/// called from below with no import at all.
fn methods_added_from_outside(sources: &Sources) -> Vec<String> {
    let mut own_types = BTreeSet::new();
    for (file, syntax) in sources {
        for item in &syntax.items {
            if let syn::Item::Struct(syn::ItemStruct { ident, .. }) | syn::Item::Enum(syn::ItemEnum { ident, .. }) =
                item
            {
                own_types.insert((module_of(file).into_iter().next(), ident.to_string()));
            }
        }
    }
    let mut problems = Vec::new();
    for (file, syntax) in sources {
        let module = module_of(file);
        let own = module.first().cloned();
        let stays_inside = |visibility: &syn::Visibility| match visibility {
            syn::Visibility::Public(_) => false,
            syn::Visibility::Restricted(to) if to.path.is_ident("super") => module.len() > 1,
            syn::Visibility::Restricted(to) => !to.path.is_ident("crate"),
            syn::Visibility::Inherited => own.is_some(),
        };
        for item in &syntax.items {
            let syn::Item::Impl(syn::ItemImpl { trait_: None, self_ty, items, .. }) = item else { continue };
            let syn::Type::Path(type_path) = &**self_ty else { continue };
            let type_name = type_path.path.segments.last().unwrap().ident.to_string();
            if own_types.contains(&(own.clone(), type_name.clone())) {
                continue;
            }
            for item in items {
                if let syn::ImplItem::Fn(method) = item
                    && !stays_inside(&method.vis)
                {
                    let name = &method.sig.ident;
                    let own = own.as_deref().unwrap_or("lib");
                    problems.push(format!("{file} adds {type_name}::{name}, which can be called from outside {own}"));
                }
            }
        }
    }
    problems
}

/// Maps each name that `lib.rs` imports to the module or the crate that it comes from.
fn reexports(lib: &syn::File) -> BTreeMap<String, String> {
    let mut sources = BTreeMap::new();
    for item in &lib.items {
        let syn::Item::Use(import) = item else { continue };
        for (name, path) in flatten(&import.tree, &[]) {
            let source = path.into_iter().find(|part| part != "crate" && part != "self");
            sources.extend(source.map(|source| (name, source)));
        }
    }
    sources
}

/// Lists each name that a `use` tree brings in, with its whole path.
fn flatten(tree: &syn::UseTree, prefix: &[String]) -> Vec<(String, Vec<String>)> {
    let extended = |part: String| [prefix, &[part]].concat();
    match tree {
        syn::UseTree::Path(path) => flatten(&path.tree, &extended(path.ident.to_string())),
        syn::UseTree::Name(name) => vec![(name.ident.to_string(), extended(name.ident.to_string()))],
        syn::UseTree::Rename(rename) => vec![(rename.rename.to_string(), extended(rename.ident.to_string()))],
        syn::UseTree::Glob(_) => vec![("*".into(), extended("*".into()))],
        syn::UseTree::Group(group) => group.items.iter().flat_map(|tree| flatten(tree, prefix)).collect(),
    }
}

/// Collects the names at the crate's root that a file's paths go through.
struct RootNameCollector {
    /// The module that is being visited, inline ones included.
    module: Vec<String>,
    names: BTreeSet<String>,
}

impl RootNameCollector {
    fn note_path(&mut self, path: &[String]) {
        let path = path.strip_prefix(&["self".to_owned()]).unwrap_or(path);
        let steps_up = path.iter().take_while(|part| *part == "super").count();
        if path.first().is_some_and(|first| first == "crate") {
            self.names.extend(path.get(1).cloned());
        } else if steps_up == self.module.len() {
            self.names.extend(path.get(steps_up).cloned());
        }
    }

    /// Finds the paths among tokens that `syn` leaves unparsed, as runs of names that are joined by `::`.
    fn note_tokens(&mut self, tokens: TokenStream) {
        let mut path = Vec::new();
        let mut colons = 0;
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            if std::mem::take(&mut colons) != 2 {
                self.note_path(&std::mem::take(&mut path));
            }
            match token {
                TokenTree::Ident(name) => path.push(name.to_string()),
                TokenTree::Group(group) => self.note_tokens(group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
        }
        self.note_path(&path);
    }
}

impl Visit<'_> for RootNameCollector {
    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        self.module.push(module.ident.to_string());
        visit::visit_item_mod(self, module);
        self.module.pop();
    }

    fn visit_item_use(&mut self, import: &syn::ItemUse) {
        for (_, path) in flatten(&import.tree, &[]) {
            self.note_path(&path);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.note_path(&path.segments.iter().map(|segment| segment.ident.to_string()).collect::<Vec<_>>());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, invocation: &syn::Macro) {
        self.note_tokens(invocation.tokens.clone());
        visit::visit_macro(self, invocation);
    }

    fn visit_meta_list(&mut self, attribute: &syn::MetaList) {
        self.note_tokens(attribute.tokens.clone());
    }

    /// `pub(in crate::x)` imports nothing.
    fn visit_vis_restricted(&mut self, _: &syn::VisRestricted) {}
}
