// A pi extension that declares the gateway as a provider with one model.
//
// models.json cannot do this. A model declared there loses all that pi's catalog says of it, and
// for one that is not declared there, pi may pick another model with a similar name.

// Every release answers to this name, whatever its package is called.
import { getModels, getProviders } from "@mariozechner/pi-ai";

export default function (pi) {
  const declaration = JSON.parse(process.env.COLDROOM_PI_MODEL);
  const { provider, maker, connection, defaults, overrides } = declaration;
  const { id } = defaults;
  const catalog = getProviders().flatMap((name) => getModels(name));
  const listed = catalog.find((model) => model.provider === provider && model.id === id);
  const elsewhere =
    catalog.find((model) => model.provider === maker && model.id === id) ??
    catalog.find((model) => model.id === id) ??
    catalog.find((model) => model.id.endsWith(`/${id}`));

  const model = { ...defaults };
  if (listed) {
    Object.assign(model, listed);
    // The quirks are those of one protocol.
    if (listed.api !== connection.api) model.compat = defaults.compat;
  } else if (elsewhere) {
    // Only what holds of the model on any server.
    model.input = elsewhere.input;
    model.contextWindow = elsewhere.contextWindow;
    if (elsewhere.api === "anthropic-messages" && connection.api === elsewhere.api) {
      const { forceAdaptiveThinking, supportsTemperature } = elsewhere.compat ?? {};
      model.compat = { forceAdaptiveThinking, supportsTemperature };
      model.thinkingLevelMap = elsewhere.thinkingLevelMap;
    }
  }
  Object.assign(model, overrides, { api: connection.api, baseUrl: connection.baseUrl });
  pi.registerProvider(provider, { ...connection, models: [model] });
}
