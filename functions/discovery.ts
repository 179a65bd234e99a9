import type { APIGatewayProxyEventV2 } from 'aws-lambda';
import { handleDiscovery } from '../lib/api/discovery.js';
import { pushSettingsFromEnvironment, serviceFromEnvironment } from '../lib/service/deployment.js';

const service = serviceFromEnvironment();
const { issuer } = pushSettingsFromEnvironment();

export const handler = (event: APIGatewayProxyEventV2) => handleDiscovery(service, issuer, event.rawPath);
