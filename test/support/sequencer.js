import { BaseSequencer } from 'vitest/node';

/** Workers are replaced between projects, so each project's files stay together. The last has only short ones. */
const PROJECTS = ['isolated', 'shared', 'proxy', 'embedded'];

/**
 * These come after a project's other files, since they slow down a worker for good: CDK fills its heap, and Playwright
 * turns on async hooks, which cost time at every `await`.
 */
const LAST_FOLDERS = ['stack', 'console'];

const rankOf = ({ project, moduleId }) =>
  PROJECTS.indexOf(project.name) * (LAST_FOLDERS.length + 1) +
  LAST_FOLDERS.findIndex((folder) => moduleId.includes(`/test/${folder}/`));

export class SuiteOrder extends BaseSequencer {
  async sort(files) {
    return (await super.sort(files)).sort((a, b) => rankOf(a) - rankOf(b));
  }
}
