export { Pombo, type PomboProps } from './pombo.js';
