import { BaseSequencer } from 'vitest/node';

/** Workers are replaced between projects, so each project's files stay together. The last has only short ones. */
const PROJECTS = ['isolated', 'shared', 'proxy', 'embedded'];

/**
 * The console's files come after their project's others. Playwright turns on async hooks for good, and those cost the
 * worker time at every later `await`.
 */
const rankOf = ({ project, moduleId }) =>
  2 * PROJECTS.indexOf(project.name) + Number(moduleId.includes('/test/console/'));

export class SuiteOrder extends BaseSequencer {
  async sort(files) {
    return (await super.sort(files)).sort((a, b) => rankOf(a) - rankOf(b));
  }
}
