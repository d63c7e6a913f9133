import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/"] },
  js.configs.recommended,
  { ignores: ["crates/"], languageOptions: { globals: globals.node } },
  { files: ["crates/**", "e2e/support/{dashboard,viewer}.js", "e2e/{dashboard,drafts,firefox,inbox,outcomes,push,review}.test.js"], languageOptions: { globals: globals.browser } },
  // These are joined into one script, and name what they take from each other.
  { files: ["crates/computer/src/browser/page/*"], languageOptions: { sourceType: "script" } },
];
