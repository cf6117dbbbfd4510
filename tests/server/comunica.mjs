// Usage: node comunica.mjs ENDPOINT TOKEN. Writes through Comunica, reads back, and prints what it read as JSON.
import { QueryEngine } from "@comunica/query-sparql";

const [endpoint, token] = process.argv.slice(2);
const engine = new QueryEngine();
// With no type given, Comunica has to recognise the endpoint from its service description.
const context = { sources: [endpoint], httpAuth: `comunica:${token}` };

await engine.queryVoid("INSERT DATA { <x:a> <x:knows> <x:b> . <x:b> <x:name> 'B' }", context);
await engine.queryVoid("DELETE { ?s ?p 'B' } INSERT { ?s ?p 'Bé' } WHERE { ?s ?p 'B' }", context);
const rows = await engine.queryBindings("SELECT ?name { <x:a> <x:knows>/<x:name> ?name }", context);
const triples = await engine.queryQuads("CONSTRUCT WHERE { ?s ?p ?o }", context);
console.log(
  JSON.stringify({
    names: (await rows.toArray()).map((row) => row.get("name").value),
    triples: (await triples.toArray()).length,
    askResult: await engine.queryBoolean("ASK { <x:b> <x:knows> ?anyone }", context),
  }),
);
