/** Points the real coding agents at the scripted model, with a dummy key. */
import { startModel } from "./model.js";
import { Site } from "./site.js";

/** Behind a company's proxy the registries need these. Nothing else of the caller's environment is passed on. */
export const CERTIFICATE_VARIABLES = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR", "PIP_CERT"];

/**
 * A site whose repository has these files, and is worked on by one of the real agents.
 * @param {import("node:test").TestContext} test
 * @param {string} name
 * @param {Record<string, string>} files
 * @param {string[]} rules
 */
export async function siteWithAgent(test, name, files, rules) {
  const site = await Site.create(test);
  await site.commit(files);
  await site.fetchAgent(name);
  await site.tieline("agent", "allow", site.repo, "--worker", name, ...rules);
  // A second copy of the agent would wait for a request that never comes.
  await site.tieline("agent", "limits", "--ready-folders", "0");
  return site;
}

/**
 * @param {Site} site
 * @param {import("./model.js").Rule[]} rules
 */
export async function useModel(site, rules) {
  const model = await startModel(rules);
  site.cleanups.push(model.close);
  Object.assign(site.env, {
    ANTHROPIC_BASE_URL: model.url,
    ANTHROPIC_API_KEY: "dummy",
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    OPENAI_API_KEY: "dummy",
    GOOGLE_GEMINI_BASE_URL: model.url,
    GEMINI_API_KEY: "dummy",
    GEMINI_MODEL: "gemini-2.5-pro",
    OPENCODE_CONFIG_CONTENT: JSON.stringify({ model: "anthropic/claude-sonnet-4-5", provider: { anthropic: { options: { baseURL: `${model.url}/v1` } } } }),
    // Whatever else an agent tries to reach ends at the model's server, which refuses it.
    HTTPS_PROXY: model.url,
    NO_PROXY: "127.0.0.1,localhost",
  });
  const provider = `name = "scripted"\nbase_url = "${model.url}/v1"\nwire_api = "responses"\nenv_key = "OPENAI_API_KEY"\n`;
  await site.write(".codex/config.toml", `model = "scripted"\nmodel_provider = "scripted"\n[model_providers.scripted]\n${provider}`);
  await site.write(".gemini/settings.json", JSON.stringify({ privacy: { usageStatisticsEnabled: false } }));
  const qwenModel = { id: "qwen3-coder-plus", baseUrl: `${model.url}/v1`, envKey: "CODING_PLAN_KEY" };
  const qwenChoice = { security: { auth: { selectedType: "openai" } }, model: { name: qwenModel.id } };
  await site.write(".qwen/settings.json", JSON.stringify({ modelProviders: { openai: [qwenModel] }, env: { CODING_PLAN_KEY: "dummy" }, ...qwenChoice }));
  return model;
}
