/** Points the real coding agents at the scripted model, with a dummy key. */
import { startModel } from "./model.js";

/**
 * @param {import("./site.js").Site} site
 * @param {import("./model.js").Rule[]} rules
 */
export async function useModel(site, rules) {
  const model = await startModel(rules);
  site.cleanups.push(model.close);
  Object.assign(site.env, {
    ANTHROPIC_BASE_URL: model.url,
    ANTHROPIC_API_KEY: "dummy",
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    GOOGLE_GEMINI_BASE_URL: model.url,
    GEMINI_API_KEY: "dummy",
    GEMINI_MODEL: "gemini-2.5-pro",
    OPENCODE_CONFIG_CONTENT: JSON.stringify({ model: "anthropic/claude-sonnet-4-5", provider: { anthropic: { options: { baseURL: `${model.url}/v1` } } } }),
    // Whatever else an agent tries to reach ends at the model's server, which refuses it.
    HTTPS_PROXY: model.url,
    NO_PROXY: "127.0.0.1,localhost",
  });
  const provider = `name = "scripted"\nbase_url = "${model.url}/v1"\nwire_api = "responses"\n`;
  await site.write(".codex/config.toml", `model = "scripted"\nmodel_provider = "scripted"\n[model_providers.scripted]\n${provider}`);
  await site.write(".gemini/settings.json", JSON.stringify({ privacy: { usageStatisticsEnabled: false } }));
  return model;
}
