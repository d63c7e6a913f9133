# The shell for a manifest's packages. Names come in as JSON and are only looked up, so none can be code.
let
  wanted = builtins.fromJSON (builtins.readFile ./wanted.json);
  pkgs = (builtins.getFlake wanted.nixpkgs).legacyPackages.${builtins.currentSystem};
  find =
    name:
    let
      steps = builtins.filter builtins.isString (builtins.split "[.]" name);
      found = builtins.foldl' (set: step: set.${step} or null) pkgs steps;
    in
    if found ? outPath then
      found
    else
      throw "Nixpkgs has no package named '${name}'. Look it up at search.nixos.org, and prepare again.";
  packages = map find wanted.packages;
  libraries = map find wanted.libraries;
  paths = builtins.mapAttrs (_: it: "${find (builtins.head it)}/${builtins.elemAt it 1}") wanted.paths;
in
pkgs.mkShell (
  paths
  // (if libraries == [ ] then { } else { LD_LIBRARY_PATH = pkgs.lib.makeLibraryPath libraries; })
  // {
    packages = packages ++ libraries;
    # Fortifying fails in the unoptimised builds that people make while they work.
    hardeningDisable = [ "fortify" ];
    # GTK aborts without its schemas, which Nixpkgs keeps off the usual path.
    shellHook = ''
      export XDG_DATA_DIRS="''${GSETTINGS_SCHEMAS_PATH:+$GSETTINGS_SCHEMAS_PATH:}''${XDG_DATA_DIRS:+$XDG_DATA_DIRS:}/usr/local/share:/usr/share"
    '';
  }
)
