import { render } from 'preact';
import { App } from './app.js';

const { project } = await (await fetch('console.json')).json();
render(<App defaultParent={`projects/${project}`} />, document.body);
