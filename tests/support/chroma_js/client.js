// Uses a server through Chroma's JavaScript client, and prints what came back. Arguments: port, token.
import { ChromaClient } from "chromadb";

const [port, token] = process.argv.slice(2);
const client = new ChromaClient({ host: "127.0.0.1", port: Number(port), headers: { "X-Chroma-Token": token } });
const embeddingFunction = { generate: async (texts) => texts.map((text) => [text.length, 0.1]) };
const notes = await client.getOrCreateCollection({ name: "from-js", embeddingFunction });
await notes.add({ ids: ["a", "b", "c"], documents: ["fern", "a long stone", "moss"], metadatas: [{ n: 1 }, { n: 2 }, { n: 3 }] });
await notes.update({ ids: ["a"], metadatas: [{ green: true }] });
await notes.delete({ where: { n: { $gt: 2 } } });
const found = await notes.query({ queryTexts: ["leaf"], nResults: 1, include: ["metadatas", "embeddings"] });
const missing = await client.getCollection({ name: "missing", embeddingFunction }).catch((error) => error.name);
console.log(JSON.stringify([await notes.count(), found.ids, found.metadatas, found.embeddings, missing]));
