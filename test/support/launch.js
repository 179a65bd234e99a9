// Runs the program that its first argument names.
import { launch } from './bundling.js';

await launch(...process.argv.splice(2, 1));
