import { createStore } from './store.js';

const STORAGE_KEY = 'pombo-theme';
const preferred = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';

export const theme = createStore(localStorage.getItem(STORAGE_KEY) ?? preferred);
document.documentElement.dataset.theme = theme.get();

export function toggleTheme(): void {
  const next = theme.get() === 'dark' ? 'light' : 'dark';
  localStorage.setItem(STORAGE_KEY, next);
  document.documentElement.dataset.theme = next;
  theme.set(next);
}
