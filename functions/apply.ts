import type { CloudFormationCustomResourceEvent } from 'aws-lambda';
import { handleCustomResource } from '../lib/api/custom-resource.js';
import { directApi } from '../lib/api/direct.js';
import { readConfig } from '../lib/config/config.js';
import { applyConfig } from '../lib/config/plan.js';
import { serviceFromEnvironment } from '../lib/service/deployment.js';

const service = serviceFromEnvironment();

export const handler = (event: CloudFormationCustomResourceEvent) =>
  handleCustomResource(service, event, async () =>
    applyConfig(directApi(service), readConfig(JSON.parse(event.ResourceProperties.Config), undefined), service),
  );
