use std::fs;

#[test]
fn every_seed_passes_its_target() {
    for folder in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/seeds")).unwrap().map(Result::unwrap) {
        let check = tieline_fuzz::target(folder.file_name().to_str().unwrap());
        for seed in fs::read_dir(folder.path()).unwrap() {
            check(&String::from_utf8_lossy(&fs::read(seed.unwrap().path()).unwrap()));
        }
    }
}
